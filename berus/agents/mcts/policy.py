"""A policy that searches before each action."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import dm_env
import numpy as np
import tree

from berus.agents.policy import random_argmax
from berus.agents.runtime.inference import InferencePolicy
from berus.agents.runtime.trace import Trace
from berus.errors import UsageError
from berus.layout import ArraySpec, Layout, Mismatch
from berus.types import NestedArray

from .search import Node, search


class Settings(NamedTuple):
    simulations: int
    prior_weight: float
    discount: float
    root_noise: float
    temperature: float
    """0 takes the most visited action."""
    action_dtype: str


class SearchPolicy(InferencePolicy):
    def __init__(
        self, judge: Trace, model: Trace | None, settings: Settings, rng: np.random.Generator
    ) -> None:
        """Both traces take batches of one. With no `model`, it steps copies of the environment.

        `judge` maps an observation to (prior, value), and `model` maps (observation, action) to
        (reward, continuation, next observation).
        """
        super().__init__(rng)
        self._judge = self._inference(judge)
        self._model = None if model is None else self._inference(model)
        self._settings = settings
        self._action = np.dtype(settings.action_dtype).type
        self._layout = Layout.of_spec(tree.map_structure(ArraySpec.unstacked, judge.input_spec))
        self._environments: Sequence[dm_env.Environment] = ()
        self._shares: list[Any] = []

    @classmethod
    def load(cls, saved: Mapping[str, Any], rng: np.random.Generator) -> "SearchPolicy":
        model = None if saved["model"] is None else Trace.load(saved["model"])
        return cls(Trace.load(saved["judge"]), model, Settings(**saved["settings"]), rng)

    def clone(self, rng: np.random.Generator) -> "SearchPolicy":
        model = None if self._model is None else self._model.trace
        return SearchPolicy(self._judge.trace, model, self._settings, rng)

    def export(self) -> dict[str, Any]:
        return {
            "judge": self._judge.trace.export(),
            "model": None if self._model is None else self._model.trace.export(),
            "settings": self._settings._asdict(),
        }

    def attach(self, environments: Sequence[dm_env.Environment]) -> None:
        self._environments = environments

    def act(self, observations: Sequence[NestedArray], steps: int) -> Sequence[NestedArray]:
        counts = [self._visit_counts(*entry) for entry in enumerate(observations)]
        self._shares = [(row / row.sum()).astype(np.float32) for row in counts]
        return [self._action(self._choose(row)) for row in counts]

    def extras(self, index: int) -> NestedArray:
        """Each action's share of the root's visits."""
        return self._shares[index]

    def _visit_counts(self, index: int, observation: NestedArray) -> Any:
        settings, leaves = self._settings, self._leaves(observation)
        step: Callable[[Any, int], Node]
        if self._model is not None:
            root, step = self._node(leaves, leaves), self._imagine
        elif index < len(self._environments):
            root, step = self._node(self._environments[index], leaves), self._simulate
        else:
            raise UsageError(
                "This agent searches in copies of its environment, but has not been given it. "
                "Use one of berus's loops, or call attach_environments([environment]) first."
            )
        if settings.root_noise:
            prior = np.array(root.prior)
            noise = np.zeros_like(prior)
            noise[prior > 0] = self._rng.dirichlet(np.ones(np.count_nonzero(prior)))
            root.prior = (prior + settings.root_noise * (noise - prior)).tolist()
        search(root, step, settings.simulations, settings.prior_weight)
        return np.array(root.visit_counts())

    def _choose(self, counts: Any) -> int:
        if not self._settings.temperature:
            return random_argmax(counts, self._rng)
        weights = (counts / counts.max()) ** (1 / self._settings.temperature)
        return int(self._rng.choice(len(counts), p=weights / weights.sum()))

    def _imagine(self, leaves: list[Any], action: int) -> Node:
        assert self._model is not None
        reward, continuation, *following = self._model([*leaves, np.array([action], np.int32)])
        return self._node(following, following, reward.item(), continuation.item())

    def _simulate(self, environment: dm_env.Environment, action: int) -> Node:
        try:
            environment = copy.deepcopy(environment)
        except Exception as error:
            raise UsageError(
                f"The search needs copies of the environment, but copying failed: {error}. "
                "Set model=learned, or give the environment a __deepcopy__."
            ) from error
        timestep = environment.step(self._action(action))
        outcome = float(timestep.reward), float(timestep.discount), timestep.last()
        return self._node(environment, self._leaves(timestep.observation), *outcome)

    def _node(
        self,
        state: Any,
        leaves: list[Any],
        reward: float = 0.0,
        continuation: float | None = None,
        last: bool = False,
    ) -> Node:
        prior, value = self._judge(leaves)
        if not math.isfinite(value.item()):
            raise FloatingPointError(f"The value of an observation became {value.item()}.")
        discount = 1.0 if continuation is None else self._settings.discount * continuation
        return Node(state, prior[0].tolist(), value.item(), reward, discount, last)

    def _leaves(self, observation: NestedArray) -> list[Any]:
        try:
            pairs = zip(self._layout.pack(observation), self._layout.leaves, strict=True)
        except Mismatch as error:
            raise error.within("observation") from None
        return [np.array([value], leaf.dtype) for value, leaf in pairs]
