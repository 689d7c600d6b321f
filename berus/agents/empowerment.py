"""DQN with an empowerment bonus (Kumar 2018), which seeks the states where its actions matter.

The bonus is the mutual information between the action and the next state. A forward model predicts
the next state under each action. A statistics network T(s, a, s') maximises a bound on the
information, by learning to tell an action's own next state from those of all the actions.

The model is Gaussian, and both sides of the bound are its samples (see `InfluenceNetwork`). The
marginal is over uniform actions. The bonus is never negative.

In shapes, B is the batch size and A the number of actions.
"""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import sonnet as snt
import tensorflow as tf

from berus import losses, networks
from berus.agents.definition import Loss, Objective, Tensor, Update
from berus.agents.dqn import DQN, DQNConfig
from berus.agents.exploration import SeededNoise
from berus.config import Natural, NonNegative
from berus.errors import UsageError
from berus.specs import EnvironmentSpec
from berus.types import NestedTensor, Transition

__all__ = ["Empowerment", "EmpowermentConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class EmpowermentConfig(DQNConfig):
    """The options of `Empowerment`."""

    bonus_weight: NonNegative = 0.1
    """Beta: the reward for each nat of information between the action and the next state."""
    bound: Literal["donsker_varadhan", "jensen_shannon"] = "donsker_varadhan"
    """What the statistics network maximises: donsker_varadhan or jensen_shannon."""
    encoder_size: Natural = 0
    """Above 0, a state is a frozen random encoding of this size, and not the whole observation."""
    predict_change: bool = True
    """The forward model predicts s' - s, and otherwise s'."""
    bonus_target_period: Natural = 0
    """Above 0, the bonus comes from copies of its two networks, renewed after so many updates."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_step > 1:
            raise UsageError(f"n_step is {self.n_step}, but the bonus needs single steps. Use 1.")


class Empowerment(DQN):
    """DQN on the reward plus the information between action and next state (Kumar 2018).

    Attributes:
        encoder: The frozen random encoder, or None.
        influence: The forward model and the statistics network.
        target_influence: What the bonus comes from: a periodic copy of `influence`, or itself.
    """

    Config = EmpowermentConfig
    config: EmpowermentConfig

    def __init__(self, spec: EnvironmentSpec, config: EmpowermentConfig) -> None:
        super().__init__(spec, config)
        self.encoder = None
        if config.encoder_size:
            self.encoder = networks.make_torso(spec.observations, [config.encoder_size], "tanh")
        self.influence = self.target_influence = self._build_influence_network()
        if config.bonus_target_period:
            self.target_influence = self._build_influence_network()
            networks.copy_weights(self.influence, self.target_influence)

    def make_influence_network(self, state_size: int) -> networks.InfluenceNetwork:
        """A new forward model and statistics network, for states of that size."""
        config, num_actions = self.config, self.spec.actions.num_values
        return networks.InfluenceNetwork(
            state_size, num_actions, config.hidden_sizes, config.predict_change
        )

    def encode(self, observation: NestedTensor) -> Tensor:
        """The state that the information is measured on, [B, state_size]."""
        if self.encoder is None:
            return networks.flat_floats(observation, self.spec.observations)
        return self.encoder(observation)

    def objectives(self) -> Sequence[Objective]:
        """Trains the forward model, the statistics network and the Q-network, in that order."""

        def adam() -> snt.Optimizer:
            return snt.optimizers.Adam(self.config.learning_rate)

        model = networks.variables_of(self.influence.model)
        statistics = networks.variables_of(self.influence.statistics)
        return [
            Objective("model", self.model_loss, model, adam()),
            Objective("statistics", self.statistics_loss, statistics, adam()),
            *super().objectives(),
        ]

    def model_loss(self, batch: Transition, seed: Tensor) -> Loss:
        """`-log p(s' | s, a)` under the forward model."""
        s_tm1, s_t = self.encode(batch.observation), self.encode(batch.next_observation)
        return Loss(self.influence.negative_log_likelihood(s_tm1, batch.action, s_t))

    def statistics_loss(self, batch: Transition, seed: Tensor) -> Loss:
        """Minus the bound on the information."""
        s_tm1 = self.encode(batch.observation)
        joint, marginal = self.influence(s_tm1, batch.action, SeededNoise(seed))  # [B], [B, A]
        if self.config.bound == "jensen_shannon":
            bound = losses.jensen_shannon(joint, marginal)
        else:
            bound = losses.donsker_varadhan(joint, marginal)
        # The bound is one number for the batch, but prioritised replay needs a loss for each item.
        return Loss(tf.fill(batch.reward.shape, -bound))

    def loss(self, batch: Transition, seed: Tensor) -> Loss:
        """DQN's loss on the reward `r + beta * information`."""
        s_tm1 = self.encode(batch.observation)
        joint, marginal = self.target_influence(s_tm1, batch.action, SeededNoise(seed))
        information = losses.pointwise_information(joint, marginal)  # [B], in nats
        # Information is never negative, and a negative estimate would reward ending the episode.
        bonus = self.config.bonus_weight * tf.maximum(information, 0)  # [B]
        loss = super().loss(batch._replace(reward=batch.reward + bonus), seed)
        return loss._replace(metrics={"information": information})

    def updates(self) -> Sequence[Update]:
        """DQN's target copy and, with `bonus_target_period`, that of the bonus's networks."""
        updates = list(super().updates())
        if period := self.config.bonus_target_period:
            updates.append(Update(self.update_bonus_target, period=period))
        return updates

    def update_bonus_target(self, batch: Transition, seed: Tensor) -> None:
        """Copies the forward model and the statistics network to their targets."""
        networks.copy_weights(self.influence, self.target_influence)

    def _build_influence_network(self) -> networks.InfluenceNetwork:
        state = self.encode(networks.zero_batch(self.spec.observations))
        network = self.make_influence_network(state.shape[1])
        network(state, tf.zeros(1, tf.int32), SeededNoise(tf.zeros(2, tf.int64)))
        return network
