"""Deep Q-learning (Mnih et al. 2015).

The agent acts epsilon-greedily on a network's action values, and stores its transitions in a replay
table. Each update moves the values of a sampled batch towards the reward plus the best next value.
That value comes from a target network, which is a periodic copy of the online one.

The defaults are those of bsuite's baseline and not the paper's, and rewards are not clipped. Double
Q-learning, a dueling head, a quantile head, n-step returns and prioritised replay are options.

In shapes, B is the batch size, A the number of actions and N that of quantiles.
"""

import dataclasses
from collections.abc import Sequence

import sonnet as snt
import tensorflow as tf

from berus import losses, networks
from berus.agents.definition import (
    AgentDefinition,
    Decision,
    Loss,
    Objective,
    Situation,
    Tensor,
    Update,
)
from berus.agents.experience import Experience, ReplayConfig, Replayed
from berus.agents.exploration import epsilon_greedy, legal_actions, linear_schedule
from berus.config import Count, Fraction, Natural, Positive, Widths
from berus.errors import UsageError
from berus.specs import EnvironmentSpec
from berus.types import NestedTensor, Transition

__all__ = ["DQN", "DQNConfig", "EpsilonGreedyConfig", "QLearningConfig", "ReplayedQConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class QLearningConfig:
    """The options of the network, its optimiser and its target."""

    hidden_sizes: Widths = (50, 50)
    """Widths of the network's hidden layers."""
    learning_rate: Positive = 1e-3
    """Adam's step size."""
    target_period: Count = 4
    """Updates between copies to the target network."""
    huber_delta: Positive | None = None
    """Errors beyond this size count linearly; by default all are squared."""
    max_gradient_norm: Positive | None = None
    """Clips the gradient to this global norm."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class EpsilonGreedyConfig:
    """The options of exploration."""

    epsilon: Fraction = 0.05
    """Chance of a random action while training."""
    epsilon_decay_steps: Natural = 0
    """Environment steps over which that chance falls from 1 to `epsilon`."""
    evaluation_epsilon: Fraction = 0.0
    """Chance of a random action in evaluation."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplayedQConfig(EpsilonGreedyConfig, QLearningConfig, ReplayConfig):
    """What `DQN` shares with `BootDQN`. `ReplayConfig` brings the discount, batch and table."""

    fused_updates: Count = 64
    dueling: bool = False
    """The network gives a state value and advantages."""
    double: bool = False
    """The online network picks the next action, and the target network values it."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQNConfig(ReplayedQConfig):
    """All the options of `DQN`."""

    quantiles: Natural = dataclasses.field(default=0, metadata={"before": 0})
    """Above 0, the network learns this many quantiles of each action's return (QR-DQN)."""


class DQN(AgentDefinition):
    """Q-learning with replay and a target network (Mnih et al. 2015), with bsuite's settings.

    Attributes:
        network: The online network, which acts and is trained.
        target_network: Its periodic copy, which values the next observation.
    """

    Config = DQNConfig
    action_kinds = ("discrete",)
    obeys_masks = True

    def __init__(self, spec: EnvironmentSpec, config: DQNConfig) -> None:
        super().__init__(spec, config)
        self.network = networks.build(self.make_network(), spec.observations)
        self.target_network = networks.build(self.make_network(), spec.observations)
        networks.copy_weights(self.network, self.target_network)

    def make_network(self) -> snt.Module:
        """A new module from a batch of observations to values, [B, A], or quantiles, [N, B, A]."""
        config = self.config
        return networks.QNetwork(
            self.spec, config.hidden_sizes, dueling=config.dueling, quantiles=config.quantiles
        )

    def act(self, observation: NestedTensor, situation: Situation) -> Decision:
        """Takes the best legal action, or with probability epsilon a random one."""
        q = _mean_values(self.network(observation))  # [B, A]
        epsilon = self.exploration_rate(situation)
        return Decision(epsilon_greedy(q, epsilon, situation.noise, legal_actions(observation)))

    def exploration_rate(self, situation: Situation) -> Tensor:
        """Epsilon at this step."""
        config = self.config
        if situation.evaluation:
            return config.evaluation_epsilon
        return linear_schedule(situation.steps, 1, config.epsilon, config.epsilon_decay_steps)

    def experience(self) -> Experience:
        """Stores one n-step transition for each action in a replay table."""
        return Replayed.transitions(self.spec, self.config)

    def objectives(self) -> Sequence[Objective]:
        """Adam minimises `loss` over the online network."""
        optimizer = snt.optimizers.Adam(self.config.learning_rate)
        variables, norm = self.network.trainable_variables, self.config.max_gradient_norm
        return [Objective("loss", self.loss, variables, optimizer, max_gradient_norm=norm)]

    def loss(self, batch: Transition, seed: Tensor) -> Loss:
        """The Huber loss of the TD error, `r + gamma * Q_target(s', a') - Q(s, a)`.

        The next action a' is the best by the target network or, with `double`, by the online one.
        With `quantiles`, values have a first axis of N, and the loss is quantile regression.
        """
        config, o_t = self.config, batch.next_observation
        q_tm1 = self.network(batch.observation)  # [B, A]
        q_t = self.target_network(o_t)  # [B, A]

        selector_t = _mean_values(self.network(o_t) if config.double else q_t)  # [B, A]
        selector_t = losses.mask_illegal(selector_t, legal_actions(o_t))
        v_t = losses.select(q_t, tf.argmax(selector_t, axis=-1))  # [B]

        # The stored discount is 0 where the episode terminated, and lacks the last step's gamma.
        discount_t = config.discount * batch.discount  # [B]
        v_tm1 = losses.select(q_tm1, batch.action)  # [B]
        if config.quantiles:
            if q_tm1.shape[:-2] != [config.quantiles]:
                raise UsageError(f"With quantiles, the network must give [N, B, A]: {q_tm1.shape}.")
            target = batch.reward + discount_t * v_t  # [N, B]
            loss = losses.quantile_regression(v_tm1, target, config.huber_delta)  # [B]
            return Loss(loss, priorities=tf.abs(tf.reduce_mean(target - v_tm1, axis=0)))
        error = losses.td_error(v_tm1, batch.reward, discount_t, v_t)  # [B]
        return Loss(losses.huber(error, config.huber_delta), priorities=tf.abs(error))

    def updates(self) -> Sequence[Update]:
        """Calls `update_target` after every `target_period` updates."""
        return [Update(self.update_target, period=self.config.target_period)]

    def update_target(self, batch: NestedTensor, seed: Tensor) -> None:
        """Copies the online network to the target network."""
        networks.copy_weights(self.network, self.target_network)


def _mean_values(outputs: Tensor) -> Tensor:
    """Action values, [B, A], from themselves or from their quantiles."""
    return tf.reduce_mean(outputs, axis=0) if outputs.shape.rank == 3 else outputs
