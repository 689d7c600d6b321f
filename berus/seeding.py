"""The global generators, from which users' environments and agents often draw."""

import contextlib
import random
import sys
from collections.abc import Iterator

import numpy as np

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
