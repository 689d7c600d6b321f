"""bsuite's own environments, with all of their randomness under one seed."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import dm_env
import numpy as np

from berus.config import Natural, checked, make_config
from berus.environments import mnist
from berus.errors import unknown
from berus.files import PathLike
from berus.wrappers import RewardNoise, RewardScale

_DETERMINISTIC = ("bandit", "discounting_chain")


def stream_seed(seed: int, bsuite_id: str, stream: str) -> int:
    """The seed, below 2**31, of one consumer of random numbers in one id of a run."""
    sequence = np.random.SeedSequence(seed, spawn_key=tuple(f"{bsuite_id} {stream}".encode()))
    return int(sequence.generate_state(1)[0]) >> 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options:
    mnist_dir: str | None = None
    mnist_pixels: mnist.Pixels = "signed"


def load(task: str, seed: int, options: Mapping[str, Any]) -> dm_env.Environment:
    """`bsuite:ID`."""
    config = make_config(_Options, options)
    folder = None if config.mnist_dir is None else str(config.mnist_dir)
    return load_bsuite(task, seed, mnist_dir=folder, mnist_pixels=config.mnist_pixels)


def load_bsuite(
    bsuite_id: str,
    seed: int = 0,
    *,
    mnist_dir: PathLike | None = None,
    mnist_pixels: mnist.Pixels = "signed",
) -> dm_env.Environment:
    """The environment of a bsuite id, such as "catch_noise/3".

    `seed` and the id fix its episodes and its reward noise. What defines the task, such as which
    arm of a bandit pays most, is bsuite's and the same for every seed. MNIST is read from
    `mnist_dir`, or else downloaded into the user's cache. Its bytes are signed, as in bsuite,
    unless `mnist_pixels` is "unsigned".
    """
    import bsuite.sweep  # It takes a second, which only a process that runs environments pays.

    seed, pixels = (
        checked("seed", seed, Natural),
        checked("mnist_pixels", mnist_pixels, mnist.Pixels),
    )
    if bsuite_id not in bsuite.sweep.SETTINGS:
        raise unknown("bsuite id", bsuite_id, bsuite.sweep.SETTINGS)

    # bsuite's loaders give the task and its noise one seed, and some take none. So the plain task
    # is loaded, and its variants are made here.
    settings = dict(bsuite.sweep.SETTINGS[bsuite_id])
    noise_scale = settings.pop("noise_scale", None)
    reward_scale = settings.pop("reward_scale", None)
    task = bsuite_id.partition("/")[0].removesuffix("_noise").removesuffix("_scale")
    if task == "deep_sea_stochastic":
        task, settings["deterministic"] = "deep_sea", False
    settings["seed"] = stream_seed(seed, bsuite_id, "environment")
    if task in _DETERMINISTIC:
        del settings["seed"]

    with _own_mnist(mnist_dir, pixels) if task == "mnist" else contextlib.nullcontext():
        environment = bsuite.load(task, settings)
    if noise_scale is not None:
        return RewardNoise(environment, noise_scale, stream_seed(seed, bsuite_id, "noise"))
    if reward_scale is not None:
        return RewardScale(environment, reward_scale)
    return environment


@contextlib.contextmanager
def _own_mnist(folder: PathLike | None, pixels: mnist.Pixels) -> Iterator[None]:
    """Stands in for bsuite's loader, which downloads unchecked into a folder shared by all."""
    from bsuite.utils import datasets

    training_set = mnist.read(mnist.download() if folder is None else Path(folder), pixels)
    original, datasets.load_mnist = datasets.load_mnist, lambda: (training_set, None)
    try:
        yield
    finally:
        datasets.load_mnist = original
