"""True online Sarsa(lambda) (van Seijen et al. 2016).

An action's value is the sum of the weights of the observation's active tiles. After each step the
TD error changes the weights along a dutch eligibility trace, which gives exactly the weights of the
online lambda-return algorithm. It does not load TensorFlow.

Tiles are hashed into `table_size` weights. Several environments share the weights, and each has a
trace of its own.
"""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import dm_env
import numpy as np

from berus.agents.definition import NumpyDefinition
from berus.agents.policy import Policy, PolicyContext, legal_indices, random_argmax
from berus.config import Count, Fraction, Positive
from berus.specs import EnvironmentSpec
from berus.types import NestedArray

from .tile_coding import TileCoder

__all__ = ["LinearPolicy", "SarsaLambda", "SarsaLambdaConfig", "SarsaLambdaPolicy"]

_MAX_TD_ERROR = float(np.sqrt(np.finfo(np.float32).max))
"""Beyond this the squared error overflows float32, which counts as divergence."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class SarsaLambdaConfig:
    """The options of `SarsaLambda`."""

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
    """Tiles across the range of each dimension of the observation."""
    table_size: Count = 1_024
    """Weights for each tiling and action. Tiles beyond that share them."""
    low: tuple[float, ...] = ()
    """The least value of each dimension of the observation, or of all; by default, the spec's."""
    high: tuple[float, ...] = ()
    """Likewise the greatest. Values outside are clipped."""


class SarsaLambda(NumpyDefinition):
    """True online Sarsa(lambda) on tile-coded observations (van Seijen et al. 2016)."""

    Config = SarsaLambdaConfig
    action_kinds = ("discrete",)
    obeys_masks = True

    def __init__(self, spec: EnvironmentSpec, config: SarsaLambdaConfig) -> None:
        super().__init__(spec, config)
        sizes = config.tilings, config.tiles, config.table_size
        self.coder = TileCoder.from_spec(spec.observations, *sizes, config.low, config.high)
        self.weights = np.zeros((spec.actions.num_values, config.tilings * config.table_size))

    def make_policy(self, context: PolicyContext) -> Policy:
        """A policy on this definition's weights, which it updates in place while training."""
        dtype = self.spec.actions.dtype.name
        if context.evaluation:
            return LinearPolicy(self.coder, self.weights, dtype, context.rng)
        return SarsaLambdaPolicy(self.coder, self.weights, dtype, context.rng, self.config)


@dataclasses.dataclass
class LinearPolicy(Policy):
    """Acts greedily on action values that are linear in tile-coded features. It does not learn."""

    coder: TileCoder
    weights: Any
    """[actions, features]"""
    dtype: str
    """The name of the action's dtype."""
    rng: np.random.Generator

    def act(self, observations: Sequence[NestedArray], steps: int) -> Sequence[NestedArray]:
        return [self.epsilon_greedy(x, self.coder(x), 0) for x in observations]

    def export(self) -> dict[str, Any]:
        return {"coder": self.coder._asdict(), "weights": self.weights, "dtype": self.dtype}

    @classmethod
    def load(cls, saved: Mapping[str, Any], rng: np.random.Generator) -> "LinearPolicy":
        return cls(TileCoder(**saved["coder"]), saved["weights"], saved["dtype"], rng)

    def epsilon_greedy(self, observation: NestedArray, features: Any, epsilon: float) -> Any:
        """A legal action for the observation, whose active features have these indices."""
        q = self.weights[:, features].sum(1)
        legal = legal_indices(observation, len(q))
        explore = epsilon and self.rng.random() < epsilon
        index = self.rng.integers(len(legal)) if explore else random_argmax(q[legal], self.rng)
        return np.dtype(self.dtype).type(legal[index])


@dataclasses.dataclass
class _Episode:
    """What the update needs from one environment's earlier steps."""

    trace: Any = 0.0
    """The eligibility trace, with the shape of the weights."""
    features: Any = None
    """The indices of the latest observation's active features."""
    action: Any = None
    """The action for that observation. Sarsa chooses it before the weights change."""
    q_old: float = 0.0
    """That action's value before the weights changed."""
    discount: float = 0.0
    """The discount of the step that led to that observation, with gamma."""


@dataclasses.dataclass
class SarsaLambdaPolicy(LinearPolicy):
    """Acts epsilon-greedily, and updates the weights after every step."""

    config: SarsaLambdaConfig
    episodes: dict[int, _Episode] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(_Episode)
    )

    def reset(self, index: int) -> None:
        """Clears that environment's trace."""
        self.episodes[index] = _Episode()

    def act(self, observations: Sequence[NestedArray], steps: int) -> Sequence[NestedArray]:
        """The actions that `observe` chose, or a new one at an episode's start."""
        for index, observation in enumerate(observations):
            if self.episodes[index].features is None:
                self._choose_next_action(self.episodes[index], observation)
        return [self.episodes[index].action for index in range(len(observations))]

    def observe(self, index: int, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        """Chooses the next action, and makes the true online update for the step."""
        config, episode, weights = self.config, self.episodes[index], self.weights
        taken = int(action), episode.features  # Where the paper's feature vector is 1.
        self._choose_next_action(episode, next_timestep.observation)

        q_tm1, q_t = weights[taken].sum(), weights[episode.action, episode.features].sum()
        discount_t = config.discount * float(next_timestep.discount)
        error = float(next_timestep.reward) + discount_t * q_t - q_tm1
        if not abs(error) < _MAX_TD_ERROR:
            raise FloatingPointError(
                f"The squared error became {error * np.inf}. Try a lower learning rate."
            )

        alpha, decay = config.learning_rate / config.tilings, episode.discount * config.trace_decay
        trace = decay * episode.trace if decay else np.zeros_like(weights)
        trace[taken] += 1 - alpha * trace[taken].sum()
        weights += alpha * (error + q_tm1 - episode.q_old) * trace
        weights[taken] -= alpha * (q_tm1 - episode.q_old)
        episode.trace, episode.q_old, episode.discount = trace, q_t, discount_t

    @classmethod
    def load(cls, saved: Mapping[str, Any], rng: np.random.Generator) -> LinearPolicy:
        """A loaded policy only evaluates, so it is the greedy one."""
        return LinearPolicy.load(saved, rng)

    def _choose_next_action(self, episode: _Episode, observation: NestedArray) -> None:
        episode.features = self.coder(observation)
        episode.action = self.epsilon_greedy(observation, episode.features, self.config.epsilon)
