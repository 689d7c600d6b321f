"""Recurrent replay distributed DQN (Kapturowski et al. 2019).

The Q-network has an LSTM, which also reads the previous action and reward. Actors store overlapping
sequences together with the LSTM's state. The learner unrolls from that stored state, and uses the
first rows only as a burn-in. It learns the rest by n-step double Q-learning, on values rescaled by
h, the signed hyperbolic. Sequences are sampled in proportion to their TD errors.

Unlike in the paper, a sequence runs on into the next episode, where the state is reset and every
return is cut. So a short episode wastes no rows, and an episode's first steps are not lost to the
burn-in. The head reads the LSTM's input as well as its output, and the defaults suit small tasks.

In shapes, T is `sequence_length`, B the batch size and A the number of actions. A stored sequence
has R = `burn_in` + T + 1 rows, of which the last is only bootstrapped from.
"""

import dataclasses
from collections.abc import Sequence
from typing import Annotated, Any

import sonnet as snt
import tensorflow as tf
import tree

from berus import losses, networks
from berus.adders import EndBehavior
from berus.agents.definition import (
    AgentDefinition,
    Decision,
    Loss,
    Noise,
    Objective,
    Situation,
    Tensor,
    Update,
)
from berus.agents.experience import ReplayConfig, Replayed, masked_sequences
from berus.agents.exploration import epsilon_greedy, epsilon_ladder, legal_actions
from berus.agents.sequences import as_rollout, continues, fill_final_rows, over_time, time_first
from berus.config import Count, Fraction, LSTMSize, Natural, NonNegative, Positive, Range, Widths
from berus.errors import UsageError
from berus.losses import signed_hyperbolic, signed_parabolic
from berus.specs import EnvironmentSpec
from berus.types import MaskedStep, NestedSpec, NestedTensor

__all__ = ["R2D2", "R2D2Config", "RecurrentQNetwork"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class R2D2Config(ReplayConfig):
    """The options of `R2D2`. An item in its replay table is a sequence."""

    discount: Fraction = 0.997
    n_step: Count = 5
    batch_size: Count = 8
    """Sequences in each update."""
    replay_capacity: Count = 2_000
    min_replay_size: Count = 16
    updates_per_step: Positive = 0.0625
    fused_updates: Count = 4
    priority_exponent: NonNegative = 0.9
    importance_exponent: Fraction = 0.6
    burn_in: Natural = 4
    """Rows at a sequence's start that only bring the stored state up to date."""
    sequence_length: Count = 24
    """The rows after those, which are learned from."""
    sequence_period: Count = 12
    """Rows between the starts of two sequences."""
    max_error_weight: Fraction = 0.9
    """Eta: the share of the largest error in a priority. The rest is the mean error."""
    hidden_sizes: Widths = (64,)
    """Widths of the torso's hidden layers."""
    lstm_size: Annotated[LSTMSize, Range(1)] = 32
    """Width of the LSTM, and of the layer after it."""
    learning_rate: Positive = 3e-3
    """Adam's step size."""
    max_gradient_norm: Positive | None = 40.0
    """Clips the gradient to this global norm."""
    target_period: Count = 16
    """Updates between copies to the target network."""
    epsilon: Fraction = 0.4
    """Chance of a random action in the environment that explores most. Each has its own."""
    epsilon_steepness: NonNegative = 7.0
    """The lowest chance is `epsilon ** (1 + this)`. A single environment takes half of this."""
    evaluation_epsilon: Fraction = 0.0
    """Chance of a random action in evaluation."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sequence_period > self.sequence_length:
            raise UsageError(
                f"sequence_period is {self.sequence_period}, but sequence_length is "
                f"{self.sequence_length}, so some steps would never be learned from."
            )


class RecurrentQNetwork(snt.Module):
    """A torso, an LSTM and a dueling head. It gives rescaled action values, h(Q).

    The LSTM reads the torso's output and a `context`, which encodes the previous step. The state is
    a list with one entry for each LSTM, as in Sonnet's `DeepRNN`.
    """

    def __init__(self, torso: snt.Module, lstm_size: int, num_actions: int) -> None:
        super().__init__()
        self.core = snt.LSTM(lstm_size)
        self._lstm_size = lstm_size
        self._torso = torso
        self._head = snt.nets.MLP([lstm_size, 1 + num_actions])

    def initial_state(self) -> list[snt.LSTMState]:
        """Zeros, with a batch axis of 1."""
        zeros = tf.zeros([1, self._lstm_size])
        return [snt.LSTMState(zeros, zeros)]

    def __call__(
        self, observation: NestedTensor, context: Tensor, state: list[snt.LSTMState]
    ) -> tuple[Tensor, list[snt.LSTMState]]:
        """Takes one step, and returns the values, [B, A], and the next state."""
        features = self.features(observation, context)
        output, next_state = self.core(features, state[0])
        return self.values(features, output), [next_state]

    def unroll(
        self,
        observation: NestedTensor,
        context: Tensor,
        first: Tensor,
        state: list[snt.LSTMState],
        burn_in: int,
    ) -> Tensor:
        """Runs along sequences, [R, B, ...], from `state`, which is reset where `first` is True.

        The burn-in rows only update the state, with no gradient. It returns the values of the
        other rows, [T + 1, B, A].
        """
        features = over_time(self.features, observation, context)  # [R, B, F]
        start = state[0]
        if burn_in:
            states = networks.unroll(self.core, features[:burn_in], first[:burn_in], start)
            start = snt.LSTMState(*(tf.stop_gradient(x[-1]) for x in states))
        states = networks.unroll(self.core, features[burn_in:], first[burn_in:], start)
        return over_time(self.values, features[burn_in:], states.hidden)

    def features(self, observation: NestedTensor, context: Tensor) -> Tensor:
        """The LSTM's input, [B, F]."""
        return tf.concat([self._torso(observation), context], axis=-1)

    def values(self, features: Tensor, output: Tensor) -> Tensor:
        """The action values, [B, A], from the LSTM's input and output."""
        return networks.dueling_values(self._head(tf.concat([features, output], axis=-1)))


class R2D2(AgentDefinition):
    """Recurrent Q-learning from prioritised, replayed sequences (Kapturowski et al. 2019).

    Attributes:
        networks: The online torso, LSTM and head, as one module. They act and are trained.
        targets: Their periodic copy, which gives the values to bootstrap from.
    """

    Config = R2D2Config
    action_kinds = ("discrete",)
    obeys_masks = True

    def __init__(self, spec: EnvironmentSpec, config: R2D2Config) -> None:
        super().__init__(spec, config)
        self.networks, self.targets = self.make_network(), self.make_network()
        observation, extras = networks.zero_batch((spec.observations, self.extras_spec()))
        for network in self.networks, self.targets:
            network(observation, self.context(extras), extras["cores"])  # Creates the variables.
        networks.copy_weights(self.networks, self.targets)

    def make_torso(self) -> snt.Module:
        """A new module from a batch of observations to features, [B, F]."""
        return networks.make_torso(self.spec.observations, self.config.hidden_sizes)

    def make_network(self) -> snt.Module:
        """A new module with the `initial_state`, call and `unroll` of `RecurrentQNetwork`."""
        num_actions = self.spec.actions.num_values
        return RecurrentQNetwork(self.make_torso(), self.config.lstm_size, num_actions)

    def context(self, previous: dict[str, Tensor]) -> Tensor:
        """What the network reads of the previous step: its one-hot action and rescaled reward."""
        action = tf.one_hot(previous["action"], self.spec.actions.num_values)
        return tf.concat([action, signed_hyperbolic(previous["reward"])[..., None]], axis=-1)

    def initial_state(self, noise: Noise | None = None) -> dict[str, Any]:
        """The network's state, and a previous action of -1, whose one-hot vector is all zeros."""
        return {"cores": self.networks.initial_state(), "action": tf.constant([-1])}

    def act(self, observation: NestedTensor, situation: Situation) -> Decision:
        """Acts epsilon-greedily. What the network read besides the observation is stored."""
        extras = {**situation.state, "reward": situation.reward}
        q, cores = self.networks(observation, self.context(extras), extras["cores"])  # q: [B, A]
        epsilon = self.exploration_rate(situation)
        action = epsilon_greedy(q, epsilon, situation.noise, legal_actions(observation))
        taken = tf.cast(situation.taken(action), tf.int32)
        return Decision(action, {**situation.state, "cores": cores, "action": taken}, extras)

    def exploration_rate(self, situation: Situation) -> Tensor:
        """Epsilon. As in Ape-X, each environment of each actor has its own, which never changes."""
        if situation.evaluation:
            return self.config.evaluation_epsilon
        return epsilon_ladder(situation.place, self.config.epsilon, self.config.epsilon_steepness)

    def extras_spec(self) -> NestedSpec:
        """What is stored with a step: the network's state, and the previous action and reward."""
        return networks.unbatched_spec({**self.initial_state(), "reward": tf.zeros(1)})

    def experience(self) -> Replayed:
        """Stores overlapping sequences. The actor computes the first priority of each."""
        config, period = self.config, self.config.sequence_period
        rows = config.burn_in + config.sequence_length + 1
        return Replayed(
            *masked_sequences(self.spec, rows, period, self.extras_spec(), EndBehavior.CONTINUE),
            config,
            steps_per_item=period,
            priorities=lambda batch: self.loss(batch, None).priorities,
        )

    def previous_step(self, rows: MaskedStep) -> dict[str, Tensor]:
        """The argument of `context` for each row of replayed sequences, [R, B]."""
        action = tf.cast(rows.action, tf.int32)
        return {
            "action": fill_final_rows(rows.extras["action"], action, rows.mask),
            "reward": fill_final_rows(rows.extras["reward"], rows.reward, rows.mask),
        }

    def unroll(self, rows: MaskedStep) -> tuple[Tensor, Tensor]:
        """The online and the target values after the burn-in, both from the actor's stored state.

        From rows with time first, [R, B, ...], to two of [T + 1, B, A].
        """
        context = self.context(self.previous_step(rows))
        state = tree.map_structure(lambda x: x[0], rows.extras["cores"])
        inputs = rows.observation, context, rows.start_of_episode, state, self.config.burn_in
        return self.networks.unroll(*inputs), self.targets.unroll(*inputs)

    def objectives(self) -> Sequence[Objective]:
        """Adam minimises `loss` over the online network."""
        optimizer = snt.optimizers.Adam(self.config.learning_rate)
        variables, norm = self.networks.trainable_variables, self.config.max_gradient_norm
        return [Objective("loss", self.loss, variables, optimizer, max_gradient_norm=norm)]

    def loss(self, batch: MaskedStep, seed: Tensor) -> Loss:
        """The squared TD error, `h(n rewards + gamma^n * h^-1(Q_target(s', a'))) - Q(s, a)`.

        The action a' is the best by the online network. A sequence's priority mixes its largest
        and its mean absolute error.
        """
        config, rows = self.config, time_first(batch)  # [R, B]
        q, target_q = self.unroll(rows)  # [T + 1, B, A]
        steps, observation = tree.map_structure(
            lambda x: x[config.burn_in :], (as_rollout(batch), rows.observation)
        )  # [T, B] and [T + 1, B]

        greedy = tf.argmax(losses.mask_illegal(q, legal_actions(observation)), -1)  # [T + 1, B]
        v_t = signed_parabolic(losses.select(target_q, greedy))[1:]  # [T, B]
        r_t, discount_t = steps.reward, config.discount * steps.discount  # [T, B]
        returns = losses.n_step_returns(r_t, discount_t, v_t, continues(steps), config.n_step)
        error = signed_hyperbolic(returns) - losses.select(q[:-1], steps.action)  # [T, B]

        loss = tf.reduce_mean(0.5 * tf.square(tf.where(steps.mask, error, 0.0)), axis=0)  # [B]
        priorities = losses.sequence_priority(error, steps.mask, config.max_error_weight)  # [B]
        return Loss(loss, priorities)

    def updates(self) -> Sequence[Update]:
        """Calls `update_target` after every `target_period` updates."""
        return [Update(self.update_target, period=self.config.target_period)]

    def update_target(self, batch: MaskedStep, seed: Tensor) -> None:
        """Copies the online network to the target network."""
        networks.copy_weights(self.networks, self.targets)
