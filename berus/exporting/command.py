"""`export`: finds the policy, writes each format, and keeps it only if it passes the check."""

import contextlib
import importlib
import importlib.util
import itertools
import tempfile
from pathlib import Path
from typing import Any

from berus.agents.runtime.saved_policy import find_policy
from berus.errors import UsageError
from berus.files import PathLike
from berus.machine import silence_tensorflow


def export(
    directory: PathLike,
    *,
    onnx: PathLike | None = None,
    saved_model: PathLike | None = None,
    last: bool = False,
    agent: Any = None,
    normalize: bool = True,
) -> dict[str, Any]:
    """Writes the best policy of a training run in a form that runs with no berus installed.

    Each export is first run beside the policy. If they choose differently, nothing is written.

    Args:
        directory: the folder that `train` wrote, or a policy file.
        onnx: a new file for an ONNX model.
        saved_model: a new folder for a TensorFlow SavedModel.
        last: export the latest policy instead.
        agent: for a run with several agents, whose policy to export.
        normalize: False leaves out the run's observation normalisers, for you to apply.

    Returns:
        The "inputs" and the "outputs", each with a shape and a dtype by its name, the "steps" that
        the policy was trained for, and the number of "decisions" that were compared.
    """
    silence_tensorflow()
    named = {"onnx_model": onnx, "saved_model": saved_model}
    targets = {module: _new(path) for module, path in named.items() if path is not None}
    if not targets:
        raise UsageError("Say what to write: --onnx FILE, --saved-model DIR, or both.")
    for inner, outer in itertools.permutations(targets.values(), 2):
        if inner.is_relative_to(outer):
            raise UsageError(f"{outer} cannot hold both formats. Give each a place of its own.")
    if onnx is not None and not all(map(importlib.util.find_spec, ["onnx", "onnxruntime"])):
        raise UsageError("Writing ONNX needs an extra: pip install 'berus[onnx]'")
    file = find_policy(directory, last=last)

    from berus.exporting.check import DECISIONS, Comparison
    from berus.exporting.step import Step

    step = Step(file, agent, normalize)
    comparison, drafts = Comparison(step), {}
    with contextlib.ExitStack() as stack:
        for module, target in targets.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            folder = tempfile.TemporaryDirectory(prefix=".export.", dir=target.parent)
            scratch = Path(stack.enter_context(folder))
            drafts[target] = comparison.write(
                importlib.import_module(f"berus.exporting.{module}"), scratch
            )
        for target, draft in drafts.items():
            draft.rename(target)
    inputs, outputs = (
        {name: ((None, *leaf.shape[1:]), leaf.dtype.name) for name, leaf in specs.items()}
        for specs in (step.inputs, step.outputs)
    )
    return {"inputs": inputs, "outputs": outputs, "steps": step.steps, "decisions": DECISIONS}


def _new(path: PathLike) -> Path:
    target = Path(path).expanduser().absolute()
    if target.exists():
        raise UsageError(f"{path} already exists. Delete it, or export to another place.")
    return target
