"""The generalist's options. One set serves both of its learners."""

import dataclasses
from typing import Any

from berus.agents.experience import ReplayConfig
from berus.config import Count, Fraction, Natural, NonNegative, Positive, Widths
from berus.errors import UsageError

__all__ = ["GeneralistConfig"]

_DEFAULTS: dict[str, tuple[Any, Any]] = {
    "discount": (0.995, 0.99),
    "n_step": (16, 3),
    "batch_size": (8, 128),
    "replay_capacity": (8_192, 200_000),
    "min_replay_size": (4, 500),
    "updates_per_step": (0.25, 1.0),
    "slowdown_steps": (10_000, 100_000),
    "fused_updates": (8, 16),
    "priority_exponent": (0.6, 0.0),
    "learning_rate": (2e-3, 1e-3),
    "annealing_updates": (1_000, 7_000),
    "hidden_sizes": ((128, 64), (128, 128, 128)),
    "decorrelate": (True, False),
    "detail": (True, False),
}
"""What None stands for: in the Q-learner, and in the actor-critic. A stored run holds the None, so
a change here also changes the runs that resume."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class GeneralistConfig(ReplayConfig):
    """The options of `Generalist`. Where two defaults are named, the first is the Q-learner's."""

    discount: Fraction | None = None  # type: ignore[assignment]
    """Gamma: how much a reward one step later is worth; by default 0.995 or 0.99."""
    n_step: Count | None = None  # type: ignore[assignment]
    """The most rewards that are summed before bootstrapping; by default 16 or 3."""
    batch_size: Count | None = None  # type: ignore[assignment]
    """Items in each update; by default 8 sequences of `n_step` steps, or 128 single steps."""
    replay_capacity: Count | None = None  # type: ignore[assignment]
    """Items kept; by default 8,192 or 200,000."""
    min_replay_size: Count | None = None  # type: ignore[assignment]
    """Items needed before learning starts; by default 4 or 500."""
    updates_per_step: Positive | None = None  # type: ignore[assignment]
    """Updates for each environment step, at first; by default 0.25 or 1."""
    fused_updates: Count | None = None  # type: ignore[assignment]
    """The most updates in one compiled call; by default 8 or 16."""
    priority_exponent: NonNegative | None = None  # type: ignore[assignment]
    """Items are sampled in proportion to their error to this power; by default 0.6 or 0."""
    slowdown_steps: Positive | None = None
    """Updates per step fall as `1 / sqrt(1 + steps / this)`; by default 10,000 or 100,000."""
    learning_rate: Positive | None = None
    """Adam's step size, at first; by default 0.002 or 0.001."""
    annealing_updates: Positive | None = None
    """The step size falls as `1 / sqrt(1 + updates / this)`; by default 1,000 or 7,000."""
    averaged_updates: Count = 200
    """Evaluation uses an average of the weights over about this many updates, and at least 16."""
    hidden_sizes: Widths | None = None
    """Widths of the hidden layers that learn values; by default 128,64 or 128,128,128."""
    pooling: bool = True
    """A small image's convolutions are pooled over all places."""
    decorrelate: bool | None = None
    """Up to 160 inputs are decorrelated as well as standardised; by default true or false."""
    detail: bool | None = None
    """It also reads sines or ranks of the inputs; by default true or false."""
    memory_size: Natural = 128
    """The most numbers that the latest steps take in the memory. With 0, it is not read at all."""
    explorer_share: Fraction = 0.7
    """The explorer's share of the episodes, until the exploiter earns more. It may be 0."""
    explorer_discount: Fraction = 0.97
    """The explorer's gamma."""
    episodic_novelty: bool = True
    """The explorer gets nothing for an observation that it has just seen."""
    longest_hold: Count = 30
    """The longest mean time for which the explorer holds an action, or the noise on it."""

    trace_decay: Fraction = 0.8
    """Q-learner: lambda, or how far returns rest on later rewards instead of values."""
    explorer_trace_decay: Fraction = 0.7
    """Q-learner: the explorer's lambda."""
    gap_weight: Fraction = 0.8
    """Q-learner: the share of its gap to the best action that an action's target loses."""
    reward_model: bool = True
    """Q-learner: returns sum predicted rewards instead of real ones, which takes out the noise."""
    side_gradient: Fraction = 0.1
    """Q-learner: the share of another head's gradient that reaches the torso while it is no use."""
    action_noise: NonNegative = 0.25
    """Q-learner: the most noise on the exploiter's values, in deviations of the returns."""
    epsilon_steps: Positive = 200
    """Q-learner: the chance of a random action falls as `1 / (1 + steps / this)`."""
    epsilon: Fraction = 0.005
    """Q-learner: the least that this chance becomes."""

    policy_sizes: Widths = (128, 128)
    """Actor-critic: widths of the policy's hidden layers."""
    target_entropy: float = -0.5
    """Actor-critic: in nats, for each continuous entry of an action, once scaled to [-1, 1]."""
    choice_entropy: Fraction = 0.2
    """Actor-critic: the entropy of the discrete entries, as a share of the most there can be."""
    long_memory_episodes: Natural = 150
    """Actor-critic: episodes before it also reads past rewards, and the sums over all steps."""
    eigenbasis: bool = True
    """Actor-critic: the exploiter's Adam works along the principal axes of each layer's inputs."""
    pink_noise: bool = True
    """Actor-critic: the noise on continuous actions is correlated in time."""

    def __post_init__(self) -> None:
        if self.min_replay_size is not None and self.replay_capacity is not None:
            super().__post_init__()
        for name in "hidden_sizes", "policy_sizes":
            if getattr(self, name) == ():
                raise UsageError(f"{name} is empty, but the generalist needs a hidden layer.")

    def filled(self, *, actor_critic: bool) -> "GeneralistConfig":
        """With that learner's default in the place of each None."""
        unset = [name for name in _DEFAULTS if getattr(self, name) is None]
        return dataclasses.replace(self, **{name: _DEFAULTS[name][actor_critic] for name in unset})
