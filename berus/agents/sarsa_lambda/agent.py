"""Linear Sarsa with dutch traces."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import dm_env
import numpy as np

from berus.agents.definition import NumpyDefinition
from berus.agents.policy import Policy, PolicyContext, random_argmax
from berus.config import Count, Fraction, Positive
from berus.specs import EnvironmentSpec
from berus.types import NestedArray

from .tile_coding import TileCoder

_LARGEST_ERROR = float(np.sqrt(np.finfo(np.float32).max))


@dataclasses.dataclass(frozen=True, kw_only=True)
class SarsaLambdaConfig:
    discount: Fraction = 0.99
    """Gamma: how much a reward one step later is worth."""
    trace_decay: Fraction = 0.9
    """Lambda: 0 bootstraps after one step, and 1 never."""
    learning_rate: Positive = 0.3
    """The step size, before it is divided by the number of tilings."""
    epsilon: Fraction = 0.01
    """Chance of a random action while training."""
    tilings: Count = 8
    """Grids, each shifted against the others."""
    tiles: Count = 8
    """Tiles across the range of each number of the observation."""
    table_size: Count = 1_024
    """Weights for each tiling and action. Tiles beyond that share them."""
    low: tuple[float, ...] = ()
    """The least value of each number of the observation, or of all; by default, the spec's."""
    high: tuple[float, ...] = ()
    """Likewise the greatest. Values outside are clipped."""


class SarsaLambda(NumpyDefinition):
    """True online Sarsa(lambda) on tile-coded observations (van Seijen et al. 2016)."""

    Config = SarsaLambdaConfig
    action_kinds = ("discrete",)

    def __init__(self, spec: EnvironmentSpec, config: SarsaLambdaConfig) -> None:
        super().__init__(spec, config)
        layout = config.tilings, config.tiles, config.table_size
        self.coder = TileCoder.of(spec.observations, *layout, config.low, config.high)
        self.weights = np.zeros((spec.actions.num_values, config.tilings * config.table_size))

    def make_policy(self, context: PolicyContext) -> Policy:
        parts = self.coder, self.weights, self.spec.actions.dtype.name, context.rng
        return LinearPolicy(*parts) if context.evaluation else _Learning(*parts, self.config)


@dataclasses.dataclass
class LinearPolicy(Policy):
    """Greedy in values that are sums of weights."""

    coder: TileCoder
    weights: Any
    dtype: str
    rng: np.random.Generator

    def act(self, observations: Sequence[NestedArray], steps: int) -> Sequence[NestedArray]:
        return [self._choose(self.coder(observation), 0) for observation in observations]

    def export(self) -> dict[str, Any]:
        return {"coder": self.coder._asdict(), "weights": self.weights, "dtype": self.dtype}

    @classmethod
    def load(cls, saved: Mapping[str, Any], rng: np.random.Generator) -> "LinearPolicy":
        return LinearPolicy(TileCoder(**saved["coder"]), saved["weights"], saved["dtype"], rng)

    def _choose(self, active: Any, epsilon: float) -> Any:
        q = self.weights[:, active].sum(1)
        explore = epsilon and self.rng.random() < epsilon
        index = self.rng.integers(len(q)) if explore else random_argmax(q, self.rng)
        return np.dtype(self.dtype).type(index)


@dataclasses.dataclass
class _Episode:
    trace: Any = 0.0
    active: Any = None
    """The features of the latest observation."""
    action: Any = None
    """Chosen for it before the weights changed, as Sarsa asks."""
    old_value: float = 0.0
    discount: float = 0.0
    """Of the step that led to it."""


@dataclasses.dataclass
class _Learning(LinearPolicy):
    config: SarsaLambdaConfig
    episodes: dict[int, _Episode] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(_Episode)
    )

    def reset(self, index: int) -> None:
        self.episodes[index] = _Episode()

    def act(self, observations: Sequence[NestedArray], steps: int) -> Sequence[NestedArray]:
        for index, observation in enumerate(observations):
            if self.episodes[index].active is None:
                self._arrive(self.episodes[index], observation)
        return [self.episodes[index].action for index in range(len(observations))]

    def observe(self, index: int, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        config, episode, weights = self.config, self.episodes[index], self.weights
        taken, alpha = (int(action), episode.active), config.learning_rate / config.tilings
        self._arrive(episode, next_timestep.observation)
        value, next_value = weights[taken].sum(), weights[episode.action, episode.active].sum()
        discount = config.discount * float(next_timestep.discount)
        error = float(next_timestep.reward) + discount * next_value - value
        if not abs(error) < _LARGEST_ERROR:
            raise FloatingPointError(
                f"The squared error became {error * np.inf}. Try a lower learning rate."
            )

        decay = episode.discount * config.trace_decay
        trace = decay * episode.trace if decay else np.zeros_like(weights)
        trace[taken] += 1 - alpha * trace[taken].sum()
        weights += alpha * (error + value - episode.old_value) * trace
        weights[taken] -= alpha * (value - episode.old_value)
        episode.trace, episode.old_value, episode.discount = trace, next_value, discount

    def _arrive(self, episode: _Episode, observation: NestedArray) -> None:
        episode.active = self.coder(observation)
        episode.action = self._choose(episode.active, self.config.epsilon)
