"""`make_agent`: picks the kind of running agent, and restores it."""

import contextlib
import contextvars
import inspect
from collections.abc import Iterator
from typing import Any

from berus import datasets
from berus.agents.definition import AgentDefinition
from berus.agents.runtime.agent import DefinedAgent
from berus.agents.runtime.checkpoint import Checkpoint
from berus.agents.runtime.recorded import DEFAULT_SHARE, DemonstratedAgent, OfflineAgent
from berus.agents.runtime.registry import load_definition
from berus.config import Fraction, checked
from berus.errors import UsageError
from berus.files import PathLike
from berus.machine import silence_tensorflow
from berus.readings import with_readings
from berus.specs import EnvironmentSpec

_MADE_FOR_EVALUATION = contextvars.ContextVar[list[DefinedAgent]]("made_for_evaluation")


def make_agent(
    definition: str | type[AgentDefinition],
    spec: EnvironmentSpec,
    config: Any = None,
    *,
    seed: int = 0,
    replay: str = "embedded",
    num_environments: int = 1,
    restore: PathLike | None = None,
    dataset: datasets.DatasetLike | None = None,
    demonstrations: datasets.DatasetLike | None = None,
    demonstration_share: float = DEFAULT_SHARE,
) -> DefinedAgent:
    """An actor that learns as `EnvironmentLoop` drives it. Close it, or use it in a `with`.

    Args:
        definition: A built-in agent's name, or a subclass of `AgentDefinition` or `AgentBuilder`.
        spec: What `make_environment_spec` gives.
        config: A dict of options, or an instance of the definition's `Config`.
        seed: Fixes the whole run on the embedded table. It also sets TensorFlow's global seed,
            which is where Sonnet's initialisers draw from.
        replay: "embedded" or "reverb".
        num_environments: Above 1, the agent is for a `VectorLoop` over that many.
        restore: A folder that `save_checkpoint` wrote, for the same definition and config.
        dataset: Recorded episodes, as `berus.datasets.load` takes them. The agent then learns from
            those alone, when its `learn(updates)` is called.
        demonstrations: Likewise, but the agent learns from them beside its own steps.
        demonstration_share: The share of each batch that is from the demonstrations.
    """
    checkpoint = None if restore is None else Checkpoint.read(restore)
    if checkpoint is not None:
        if definition == "generalist" and checkpoint.is_of_the_former_generalist:
            definition = "bsuite_specialist"
        spec = with_readings(spec, checkpoint.readings(spec))
    arguments = definition_of(definition), spec, config, seed, replay, num_environments
    if dataset is not None and demonstrations is not None:
        raise UsageError("Give a dataset to learn offline, or demonstrations, but not both.")
    if dataset is not None:
        agent: DefinedAgent = OfflineAgent(datasets.load(dataset, spec), *arguments)
    elif demonstrations is not None:
        share = checked("demonstration_share", demonstration_share, Fraction)
        agent = DemonstratedAgent(share, datasets.load(demonstrations, spec), *arguments)
    else:
        agent = DefinedAgent(*arguments)
    if checkpoint is not None:
        with contextlib.ExitStack() as on_error:
            on_error.enter_context(agent).restore(checkpoint.agent)
            on_error.pop_all()
    _MADE_FOR_EVALUATION.get([]).append(agent)
    return agent


@contextlib.contextmanager
def made_for_evaluation() -> Iterator[None]:
    """The agents that `make_agent` makes in the block store no experience once it has ended.

    Evaluation never calls `update`, so a rollout or a queue would fill up. Such an agent may be
    anywhere inside a factory's actor, which is why it is noted as it is made.
    """
    agents: list[DefinedAgent] = []
    token = _MADE_FOR_EVALUATION.set(agents)
    try:
        yield
    finally:
        _MADE_FOR_EVALUATION.reset(token)
    for agent in agents:
        agent._drop_buffer()


def definition_of(definition: str | type[AgentDefinition]) -> type[AgentDefinition]:
    """The class that a built-in agent's name stands for, or `definition` itself once checked."""
    silence_tensorflow()
    kind = load_definition(definition) if isinstance(definition, str) else definition
    if not inspect.isclass(kind) or not issubclass(kind, AgentDefinition):
        raise UsageError(f"{definition!r} is neither an agent's name nor an AgentDefinition class.")
    return kind
