"""The policy of mcts, which searches before each action."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import dm_env
import numpy as np

from berus.agents.policy import random_argmax
from berus.agents.traced_policy import InferencePolicy, Trace
from berus.errors import UsageError
from berus.types import NestedArray

from .search import Node, search

__all__ = ["SearchPolicy", "SearchSettings"]


class SearchSettings(NamedTuple):
    """The options of `MCTSConfig` that acting needs, and the dtype of an action."""

    simulations: int
    prior_weight: float
    discount: float
    root_noise: float
    temperature: float
    action_dtype: str


class SearchPolicy(InferencePolicy):
    """Searches from each observation, and picks an action by the root's visit counts.

    Args:
        evaluate: Maps an observation to (prior, value). Both traces take batches of one.
        model: Maps (observation, action) to (reward, discount, next observation). With None, the
            search steps copies of the environment.
        settings: How to search.
        rng: The source of all its randomness.
    """

    def __init__(
        self,
        evaluate: Trace,
        model: Trace | None,
        settings: SearchSettings,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(evaluate.input_spec, rng)
        self.evaluate = self.bind(evaluate)
        self.model = None if model is None else self.bind(model)
        self.settings = settings
        self._as_action = np.dtype(settings.action_dtype).type
        self._environments: Sequence[dm_env.Environment] = ()
        self._visit_distributions: list[Any] = []

    def attach(self, environments: Sequence[dm_env.Environment]) -> None:
        self._environments = environments

    def act(self, observations: Sequence[NestedArray], steps: int) -> Sequence[NestedArray]:
        counts = [self.visit_counts(index, x) for index, x in enumerate(observations)]
        self._visit_distributions = [(row / row.sum()).astype(np.float32) for row in counts]
        return [self._as_action(self.select_action(row)) for row in counts]

    def extras(self, index: int) -> NestedArray:
        """Each action's share of the root's visits, which is the policy network's target."""
        return self._visit_distributions[index]

    def visit_counts(self, index: int, observation: NestedArray) -> Any:
        """Searches from that environment's observation, and returns the root's counts, [A]."""
        settings, leaves = self.settings, self.stack([observation])
        step: Callable[[Any, int], Node]
        if self.model is not None:
            root, step = self.make_node(leaves, leaves), self.step_model
        elif index < len(self._environments):
            root, step = self.make_node(self._environments[index], leaves), self.step_simulator
        else:
            raise UsageError(
                "This agent searches in copies of its environment, but has not been given it. "
                "Use one of berus's loops, or call attach_environments([environment]) first."
            )
        if settings.root_noise:
            prior = np.array(root.prior)
            noise = np.zeros_like(prior)
            noise[prior > 0] = self.rng.dirichlet(np.ones(np.count_nonzero(prior)))
            root.prior = (prior + settings.root_noise * (noise - prior)).tolist()
        search(root, step, settings.simulations, settings.prior_weight)
        return np.array(root.visit_counts())

    def select_action(self, counts: Any) -> int:
        """Samples in proportion to `counts ** (1 / temperature)`, or takes the most visited."""
        if not self.settings.temperature:
            return random_argmax(counts, self.rng)
        weights = (counts / counts.max()) ** (1 / self.settings.temperature)
        return int(self.rng.choice(len(counts), p=weights / weights.sum()))

    def step_model(self, leaves: list[Any], action: int) -> Node:
        """Expands a node in the learned model. Its state is the leaves of an observation."""
        assert self.model is not None
        reward, discount, *next_leaves = self.model([*leaves, np.array([action], np.int32)])
        discount_t = self.settings.discount * discount.item()
        return self.make_node(next_leaves, next_leaves, reward.item(), discount_t)

    def step_simulator(self, environment: dm_env.Environment, action: int) -> Node:
        """Expands a node whose state is an environment, by stepping a copy of that."""
        try:
            environment = copy.deepcopy(environment)
        except Exception as error:
            raise UsageError(
                f"The search needs copies of the environment, but copying failed: {error}. "
                "Set model=learned, or give the environment a __deepcopy__."
            ) from error
        timestep = environment.step(self._as_action(action))
        leaves = self.stack([timestep.observation])
        discount_t = self.settings.discount * float(timestep.discount)
        return self.make_node(
            environment, leaves, float(timestep.reward), discount_t, timestep.last()
        )

    def make_node(
        self,
        state: Any,
        leaves: list[Any],
        reward: float = 0.0,
        discount: float = 1.0,
        last: bool = False,
    ) -> Node:
        """A `Node` with the networks' prior and value for the observation in `leaves`."""
        prior, value = self.evaluate(leaves)
        if not math.isfinite(value.item()):
            raise FloatingPointError(f"The value of an observation became {value.item()}.")
        return Node(state, prior[0].tolist(), value.item(), reward, discount, last)

    def export(self) -> dict[str, Any]:
        return {
            "judge": self.evaluate.trace.export(),  # The key is fixed by the file format.
            "model": None if self.model is None else self.model.trace.export(),
            "settings": self.settings._asdict(),
        }

    @classmethod
    def load(cls, saved: Mapping[str, Any], rng: np.random.Generator) -> "SearchPolicy":
        model = None if saved["model"] is None else Trace.load(saved["model"])
        return cls(Trace.load(saved["judge"]), model, SearchSettings(**saved["settings"]), rng)

    def clone(self, rng: np.random.Generator) -> "SearchPolicy":
        model = None if self.model is None else self.model.trace
        return type(self)(self.evaluate.trace, model, self.settings, rng)
