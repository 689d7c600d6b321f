"""The global generators, from which users' environments and agents often draw."""

import contextlib
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

Made = TypeVar("Made")

FRAMEWORKS = ("tensorflow", "torch")
"""The frameworks with a global generator, which can be seeded only once they are imported."""


def seed_globals(seed: int, *, tensorflow: bool = True) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
    if tensorflow and (tf := sys.modules.get("tensorflow")):
        tf.random.set_seed(seed)


@contextlib.contextmanager
def globals_seeded(seed: int) -> Iterator[None]:
    """Seeds the global generators for the block, and restores their states afterwards.

    TensorFlow's state cannot be restored, so its generator is left alone.
    """
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
        seed_globals(seed, tensorflow=False)
        yield


class OwnGlobals:
    """One agent's own states of the global generators, which are in place within a `with` block.

    So its code may call `random.random()` or `torch.randn`, and still draw the same numbers
    whatever the environment, an evaluation or another agent has drawn in between.
    """

    def __init__(self, seed: int) -> None:
        self._seed, self._depth = seed, 0
        self._python = random.Random(seed).getstate()
        self._numpy: Any = np.random.MT19937(seed)
        self._torch: dict[str, Any] = {}
        """By device. Outside a block, these three are the agent's, and inside, everyone else's."""
        self._swapped: list[Any] = []

    def __enter__(self) -> None:
        self._depth += 1
        if self._depth == 1:
            self._swapped = _torch_generators()
            self._swap()

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if self._depth == 0:
            self._swap()

    def make(self, function: Callable[[], Made]) -> Made:
        """Calls `function` within a block, and anew if it has imported PyTorch or started CUDA."""
        before, count = self.save(), len(_torch_generators())
        with self:
            made = function()
        if len(_torch_generators()) == count or self._depth:
            return made
        self.restore(before)
        return self.make(function)

    def save(self) -> dict[str, Any]:
        version, words, gauss = self._python
        return {
            "seed": self._seed,
            "python": (version, np.array(words, np.uint32), gauss),
            "numpy": self._numpy.state,
            "torch": {device: np.asarray(state).copy() for device, state in self._torch.items()},
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        version, words, gauss = state["python"]
        self._seed, self._python = state["seed"], (version, tuple(words.tolist()), gauss)
        self._numpy.state, self._torch = state["numpy"], dict(state["torch"])

    def _swap(self) -> None:
        python, numpy = random.getstate(), np.random.get_bit_generator()
        random.setstate(self._python)
        np.random.set_bit_generator(self._numpy)
        self._python, self._numpy = python, numpy
        for generator in self._swapped:
            state, device = generator.get_state(), str(generator.device)
            if (own := self._torch.get(device)) is None:
                generator.manual_seed(self._seed)
            else:
                generator.set_state(state.new_tensor(own) if type(own) is np.ndarray else own)
            self._torch[device] = state


def _torch_generators() -> list[Any]:
    torch = sys.modules.get("torch")
    return [torch.default_generator, *torch.cuda.default_generators] if torch else []
