"""Q-learning with an LSTM, from replayed sequences."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import sonnet as snt
import tensorflow as tf
import tree

from berus import losses, networks
from berus.adders import EndBehavior, RowKind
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
from berus.agents.experience import ReplayConfig, Replayed, Rollout, masked_sequences
from berus.agents.exploration import epsilon_greedy, epsilon_ladder, legal_actions
from berus.agents.sequences import as_rollout, continues, over_time, time_first
from berus.config import Count, Fraction, LSTMSize, Natural, NonNegative, Positive, Range, Widths
from berus.errors import UsageError
from berus.layout import array_specs
from berus.losses import mask_illegal, sequence_priority, signed_hyperbolic, signed_parabolic
from berus.networks import RecurrentQNetwork, make_torso, unroll, variables_of, zero_batch
from berus.specs import EnvironmentSpec
from berus.types import MaskedStep, NestedSpec, NestedTensor

__all__ = ["R2D2", "Memory", "R2D2Config"]

Memory = dict[str, Any]
"""What an agent brings to an observation: its "cores", and the last "action" and "reward"."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class R2D2Config(ReplayConfig):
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
    """Scales down any gradient that is longer."""
    target_period: Count = 16
    """Updates between copies to the target network."""
    epsilon: Fraction = 0.4
    """The top of a ladder of chances of a random action. Each environment stands on one rung."""
    epsilon_steepness: NonNegative = 7.0
    """The rungs go down to `epsilon ** (1 + this)`. A lone environment stands halfway."""
    evaluation_epsilon: Fraction = 0.0
    """Chance of a random action in evaluation."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sequence_period > self.sequence_length:
            raise UsageError(
                f"sequence_period is {self.sequence_period}, but sequence_length is "
                f"{self.sequence_length}, so some steps would never be learned from."
            )


class Unrolled(NamedTuple):
    """The networks' view of a batch of sequences, after the burn-in."""

    steps: Rollout
    q: list[Tensor]
    """From each network, compressed, for the T steps and the row after them: [T + 1, B, A]."""
    target_q: list[Tensor]
    memory: Memory
    """[T + 1, B]"""
    legal: Tensor


class R2D2(AgentDefinition):
    """Recurrent Q-learning from prioritised, replayed sequences (Kapturowski et al. 2019)."""

    Config = R2D2Config
    action_kinds = ("discrete",)
    config: Any
    _network_count = 1

    def __init__(self, spec: EnvironmentSpec, config: R2D2Config) -> None:
        super().__init__(spec, config)
        self.networks, self.targets = (
            [self._built_network() for _ in range(self._network_count)] for _ in range(2)
        )
        self._copy_to_targets(None, None)

    def make_torso(self) -> snt.Module:
        """Override this for a network of your own, from a batch of observations to [B, F]."""
        return make_torso(self.spec.observations, self.config.hidden_sizes)

    def initial_state(self, noise: Noise | None = None) -> Memory:
        core = snt.LSTMState(*[tf.zeros([1, self.config.lstm_size])] * 2)
        return {"cores": [core] * self._network_count, "action": tf.constant([-1])}

    def act(self, observation: NestedTensor, situation: Situation) -> Decision:
        config, memory = self.config, {**situation.state, "reward": situation.reward}
        context, pairs = self._context(memory), zip(self.networks, memory["cores"], strict=True)
        q, cores = zip(*(net(observation, context, core) for net, core in pairs), strict=True)
        epsilon = config.evaluation_epsilon
        if not situation.evaluation:
            epsilon = epsilon_ladder(situation.place, config.epsilon, config.epsilon_steepness)
        legal = legal_actions(observation)
        action = epsilon_greedy(self._preferences(q, memory), epsilon, situation.noise, legal)
        state = {**situation.state, "cores": list(cores), "action": tf.cast(action, tf.int32)}
        return Decision(action, state, memory)

    def experience(self) -> Replayed:
        """Sequences run on across episodes, so that the shortest episode wastes no rows."""
        config, period = self.config, self.config.sequence_period
        rows = config.burn_in + config.sequence_length + 1
        return Replayed(
            *masked_sequences(self.spec, rows, period, self._extras_spec(), EndBehavior.CONTINUE),
            config,
            steps_per_item=period,
            priorities=lambda batch: self._loss(batch, None).priorities,
        )

    def objectives(self) -> Sequence[Objective]:
        return [self._objective("loss", self._loss, self.networks, self.config.learning_rate)]

    def updates(self) -> Sequence[Update]:
        return [Update(self._copy_to_targets, period=self.config.target_period)]

    def _loss(self, batch: MaskedStep, seed: Tensor) -> Loss:
        steps, [q], [target_q], _, legal = self._unroll(batch)
        v_t = signed_parabolic(losses.select(target_q, tf.argmax(mask_illegal(q, legal), -1)))[1:]
        outcome = steps.reward, self.config.discount * steps.discount, v_t, continues(steps)
        target = signed_hyperbolic(losses.n_step_returns(*outcome, self.config.n_step))
        error = target - losses.select(q[:-1], steps.action)  # [T, B]
        return self._summed([error], error, steps.mask)

    def _summed(self, errors: Sequence[Tensor], rated: Tensor, mask: Tensor) -> Loss:
        squares = sum(0.5 * tf.square(tf.where(mask, error, 0.0)) for error in errors)
        priorities = sequence_priority(rated, mask, self.config.max_error_weight)
        return Loss(tf.reduce_mean(squares, axis=0), priorities)

    def _unroll(self, batch: MaskedStep) -> Unrolled:
        rows, skip = time_first(batch), self.config.burn_in
        memory = self._memories(rows)
        context = self._context(memory)

        def values(network: RecurrentQNetwork, stored: snt.LSTMState) -> Tensor:
            features = over_time(network.features, rows.observation, context)
            first, state = rows.start_of_episode, snt.LSTMState(*(x[0] for x in stored))
            if skip:
                states = unroll(network.core, features[:skip], first[:skip], state)
                state = snt.LSTMState(*(tf.stop_gradient(x[-1]) for x in states))
            states = unroll(network.core, features[skip:], first[skip:], state)
            return over_time(network.values, features[skip:], states.hidden)

        cores = rows.extras["cores"]
        steps, memory, observation = tree.map_structure(
            lambda x: x[skip:], (as_rollout(batch), memory, rows.observation)
        )
        q, target_q = (list(map(values, nets, cores)) for nets in (self.networks, self.targets))
        return Unrolled(steps, q, target_q, memory, legal_actions(observation))

    def _memories(self, rows: MaskedStep) -> Memory:
        """No action was taken on a final observation, so its row has no extras of its own."""
        final = rows.mask == int(RowKind.FINAL)
        return {
            name: tf.where(final, tf.concat([left[:1], left[:-1]], 0), rows.extras[name])
            for name, left in self._left_behind(rows).items()
        }

    def _left_behind(self, rows: MaskedStep) -> Memory:
        """What each row puts into the memory of the next, apart from the cores."""
        return {"action": tf.cast(rows.action, tf.int32), "reward": rows.reward}

    def _context(self, memory: Memory) -> Tensor:
        action = tf.one_hot(memory["action"], self.spec.actions.num_values)
        return tf.concat([action, signed_hyperbolic(memory["reward"])[..., None]], axis=-1)

    def _preferences(self, q: Sequence[Tensor], memory: Memory) -> Tensor:
        return q[0]

    def _first_memory(self) -> Memory:
        return {**self.initial_state(), "reward": tf.zeros(1)}

    def _extras_spec(self) -> NestedSpec:
        return array_specs(tree.map_structure(lambda leaf: leaf[0], self._first_memory()))

    def _built_network(self) -> RecurrentQNetwork:
        config, memory = self.config, self._first_memory()
        network = RecurrentQNetwork(
            self.make_torso(), config.lstm_size, self.spec.actions.num_values
        )
        network(zero_batch(self.spec.observations), self._context(memory), memory["cores"][0])
        return network

    def _objective(self, name: str, loss: Any, holder: Any, learning_rate: float) -> Objective:
        variables = [variable for variable in variables_of(holder) if variable.trainable]
        optimizer, norm = snt.optimizers.Adam(learning_rate), self.config.max_gradient_norm
        return Objective(name, loss, variables, optimizer, max_gradient_norm=norm)

    def _copy_to_targets(self, batch: Any, seed: Tensor) -> None:
        for network, target in zip(self.networks, self.targets, strict=True):
            networks.copy_weights(network, target)
