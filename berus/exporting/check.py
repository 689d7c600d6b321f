"""Runs an export beside the policy itself, on made-up episodes."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import dm_env
import numpy as np
import tree

from berus.agents.runtime.check_inputs import UNBOUNDED, examples
from berus.exporting.graphs import refusal
from berus.exporting.step import NEXT, REWARD, Step, typical_noise
from berus.layout import ArraySpec, unpacker
from berus.masks import ACTION_MASK, LEGAL_ACTIONS

_EPISODES, _STEPS = 32, 8
DECISIONS = _EPISODES * _STEPS
_TOLERANCE = 1e-3
"""For a continuous entry, as a share of the largest value that it took."""
_NEAR_TIES = 1
"""Episodes in which a discrete action may differ, since rounding decides between equal values."""

Model = Callable[[Mapping[str, Any]], Mapping[str, Any]]


class Format(Protocol):
    """A module that writes and loads one format."""

    def write(self, step: Step, path: Path, *, noise: bool) -> None:
        """Without `noise`, each draw is replaced by `typical_noise`."""

    def load(self, path: Path) -> Model: ...


class Comparison:
    """The policy's actions in some episodes, with which each export must agree."""

    def __init__(self, step: Step) -> None:
        self._step, rng = step, np.random.default_rng(0)
        leaves = zip(step.fields, tree.flatten(step.observation), strict=True)
        self._inputs = {name: self._made_up(name, leaf, rng) for name, leaf in leaves}
        """Each is [steps, episodes, ...]."""
        rewards = rng.normal(size=(_STEPS, _EPISODES)).astype(np.float32)
        rewards[0] = 0
        policy, unpack, actions = step.policy(_NoNoise()), unpacker(step.observation), []
        for episode in range(_EPISODES):
            action = None
            for t in range(_STEPS):
                observation = unpack([x[t, episode] for x in self._inputs.values()])
                if t:
                    policy.observe(action, dm_env.transition(rewards[t, episode], observation))
                else:
                    policy.observe_first(dm_env.restart(observation))
                action = policy(observation)
                actions.append(tree.flatten(action))
        for name in step.starts.keys() & self._inputs.keys():
            self._inputs[name] += step.starts[name]
        if REWARD in step.inputs:
            self._inputs[REWARD] = rewards
        self._actions = [
            np.reshape(column, (_EPISODES, _STEPS, -1)) for column in zip(*actions, strict=True)
        ]

    def write(self, kind: Format, folder: Path) -> Path:
        """Writes an export into the folder, and returns its path if it has passed.

        Noise cannot be the same on both sides. So where there is any, a twin without it is
        compared, and the export itself only has to run.
        """
        draft, twin = folder / "draft", folder / "twin"
        kind.write(self._step, draft, noise=True)
        actions = self._play(kind.load(draft))
        if self._step.trace.draws:
            kind.write(self._step, twin, noise=False)
            actions = self._play(kind.load(twin))
        self._compare(actions)
        return draft

    def _made_up(self, name: str, leaf: Any, rng: np.random.Generator) -> Any:
        spec = ArraySpec((_STEPS, _EPISODES, *leaf.shape), leaf.dtype)
        bounds = (leaf.minimum, leaf.maximum) if hasattr(leaf, "minimum") else UNBOUNDED
        if LEGAL_ACTIONS in name or ACTION_MASK in name:
            return np.clip(rng.random(spec.shape) < 0.7, *bounds).astype(leaf.dtype)
        values = examples(spec, bounds, rng)[0]
        for mean, deviation, _ in reversed(self._step.normalizations.get(name, ())):
            values = values * deviation + mean
        return values.astype(leaf.dtype)

    def _play(self, model: Model) -> list[Any]:
        """All the episodes as one batch. Each leaf of the actions is [episodes, steps, entries]."""
        step, actions = self._step, []
        state = {name: np.repeat(x, _EPISODES, axis=0) for name, x in step.initial_state.items()}
        for t in range(_STEPS):
            outputs = model({**{name: x[t] for name, x in self._inputs.items()}, **state})
            state = {name: outputs[NEXT + name] for name in state}
            actions.append([outputs[name].reshape(_EPISODES, -1) for name in step.actions])
        return [np.stack(column, axis=1) for column in zip(*actions, strict=True)]

    def _compare(self, actions: Sequence[Any]) -> None:
        for name, found, expected in zip(self._step.actions, actions, self._actions, strict=True):
            expected = expected + self._step.starts.get(name, 0)
            if expected.dtype.kind == "f":
                if not np.isfinite(expected).all():
                    raise refusal(f"its {name} is not always finite")
                slack = _TOLERANCE * abs(expected).max(axis=(0, 1))
                differs, allowed = ~(abs(found - expected) <= slack), 0
            else:
                differs, allowed = found != expected, _NEAR_TIES
            if (count := differs.any(axis=(1, 2)).sum()) > allowed:
                raise refusal(
                    f"the export's {name} differs from the policy's in {count} of {_EPISODES} "
                    f"trial episodes, as in {found[differs][0]} for {expected[differs][0]}"
                )


def _typical(distribution: str, size: Any, dtype: Any, out: Any = None) -> Any:
    out = np.empty(size, dtype) if out is None else out
    out[...] = typical_noise(distribution, out.shape)
    return out


class _NoNoise(np.random.Generator):
    """Always gives `typical_noise`, and the first of several choices."""

    def __init__(self) -> None:
        super().__init__(np.random.PCG64(0))

    random = staticmethod(functools.partial(_typical, "uniform"))
    standard_normal = staticmethod(functools.partial(_typical, "normal"))

    def choice(self, options: Any) -> Any:  # type: ignore[override]
        return options[0]
