"""An agent for small tasks whose observations recur exactly, as most of bsuite's do.

It follows no single paper. A dueling MLP learns Peng's Q(lambda) from prioritised sequences, with
no target network. Its returns sum a reward model's predictions, and bootstrap from a softmax of
the values. Its memory is a decaying sum of past observations, which needs no backpropagation
through time. It explores with a count bonus, and with an epsilon that falls.

It does not depend on the task's units. Inputs are divided by their largest absolute values, and
values and rewards are normalised by PopArt. The softmax's temperature and the bonus are multiples
of the running standard deviation of the TD error.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
import sonnet as snt
import tensorflow as tf

from berus import losses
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
from berus.agents.experience import ReplayConfig, Replayed, masked_sequences
from berus.agents.exploration import epsilon_greedy, legal_actions
from berus.agents.policy import Policy, PolicyContext
from berus.agents.sequences import as_rollout, continues, merge_time, time_first
from berus.config import Count, Fraction, Natural, NonNegative, Positive, Widths
from berus.losses import mask_illegal, sequence_priority
from berus.networks import (
    FadingMemory,
    FourierFeatureLayer,
    MaxAbsLinear,
    PopArtHead,
    RunningMoments,
    flat_floats,
    flat_size,
    normalized_relu,
    trainable_variables,
)
from berus.specs import Array, EnvironmentSpec
from berus.types import MaskedStep, NestedTensor

from .policy import CountBonusPolicy, CountBonusSettings

__all__ = ["BsuiteSpecialist", "BsuiteSpecialistConfig"]

_STATISTICS_DECAY = 0.99
_MIN_TD_DEVIATION = 1e-3
"""The bonus must still count while every reward, and so every TD error, has been 0."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class BsuiteSpecialistConfig(ReplayConfig):
    """The options of `BsuiteSpecialist`."""

    discount: Fraction = 0.999
    n_step: Count = 16
    """Steps in each replayed sequence, and so the most rewards summed before bootstrapping."""
    batch_size: Count = 8
    """Sequences in each update."""
    replay_capacity: Count = 16_384
    min_replay_size: Count = 4
    updates_per_step: Positive = 0.5
    """Updates for each environment step, at first."""
    priority_exponent: NonNegative = 0.6
    slowdown_steps: Positive | None = 5_000
    """Updates per step fall as `1 / sqrt(1 + steps / this)`."""
    learning_rate: Positive = 2e-3
    """Adam's step size, at first."""
    annealing_updates: Positive = 1_000
    """The step size falls as `1 / sqrt(1 + updates / this)`."""
    trace_decay: Fraction = 0.9
    """Lambda: how far returns rest on later rewards instead of values."""
    softness: NonNegative = 1.0
    """Temperature of the bootstrap's softmax, in deviations of the TD error; 0 is the maximum."""
    reward_model: bool = True
    """Returns sum predicted rewards instead of real ones, which takes out the noise."""
    hidden_sizes: Widths = (64, 64)
    """Widths of the network's hidden layers."""
    signs: bool = True
    """The network also reads the sign of each input."""
    frequencies: tuple[Positive, ...] = (8.0, 16.0, 32.0)
    """Frequencies of the Fourier features: sines of each input, scaled to [-1, 1]."""
    wave_penalty: NonNegative = 1.0
    """Weight decay on the Fourier features, so that they count only where they help."""
    most_wave_inputs: Natural = 64
    """An observation with more numbers than this gets no Fourier features."""
    memory_size: Natural = 64
    """Decaying sums of past observations. A larger observation is projected down at random."""
    memory_decay: Fraction = 0.99
    """Those sums are multiplied by this at each step."""
    memory_penalty: NonNegative = 8.0
    """Weight decay on the layer that reads those sums."""
    map_capacity: Natural = 4_096
    """Distinct observations whose actions are counted. With more, the bonus ends for good."""
    bonus_weight: NonNegative = 2.0
    """Weight of the bonus for seldom tried actions, in deviations of the TD error."""
    repeat_penalty: NonNegative = 1.0
    """Penalty, in those units, for each use of an action on an observation since a reward."""
    epsilon_steps: Positive = 100
    """The chance of a random action falls as `1 / (1 + steps / this)`."""
    epsilon: Fraction = 0.002
    """The least that this chance becomes."""


class BsuiteSpecialist(AgentDefinition):
    """Q(lambda) that counts exact observations, for small tasks in which those recur.

    Attributes:
        memory: Updates the decaying sums of past observations.
        sight: The part of the first layer that reads the observation.
        recall: The part that reads the memory.
        torso: The other hidden layers.
        values: The head for Q-values.
        rewards: The head that predicts each action's reward.
        errors: The running moments of the TD error.
        learning_rate: Adam's present step size.
        age: The number of updates so far.
    """

    Config = BsuiteSpecialistConfig
    action_kinds = ("discrete",)
    obeys_masks = True
    config: BsuiteSpecialistConfig

    def __init__(self, spec: EnvironmentSpec, config: BsuiteSpecialistConfig) -> None:
        super().__init__(spec, config)
        inputs, actions = flat_size(spec.observations), spec.actions.num_values
        first, *others = config.hidden_sizes
        frequencies = config.frequencies if inputs <= config.most_wave_inputs else ()
        self.memory = FadingMemory(inputs, config.memory_size, config.memory_decay)
        self.sight = FourierFeatureLayer(inputs, first, signs=config.signs, frequencies=frequencies)
        self.recall = MaxAbsLinear(self.memory.size, first, deviation=0.0)
        self.torso = snt.nets.MLP(others, activation=normalized_relu, activate_final=True)
        width = config.hidden_sizes[-1]
        self.values = PopArtHead(width, actions, _STATISTICS_DECAY, min_relative_scale=0.01)
        self.rewards = PopArtHead(width, actions, _STATISTICS_DECAY, min_relative_scale=1.0)
        self.errors = RunningMoments(decay=_STATISTICS_DECAY)
        self.learning_rate = tf.Variable(config.learning_rate, trainable=False)
        self.age = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.features(tf.zeros([1, inputs]), tf.zeros([1, self.memory.size]))  # Creates variables.

    def features(self, inputs: Tensor, memory: Tensor) -> Tensor:
        """What both heads read, [B, F], from flat observations and the memory before them."""
        return self.torso(normalized_relu(self.sight(inputs) + self.recall(memory)))

    def td_deviation(self) -> Tensor:
        """The running standard deviation of the TD error, in the value head's normalised units."""
        return tf.maximum(self.errors.deviation(0.0) / self.values.scale(), _MIN_TD_DEVIATION)

    def initial_state(self, noise: Noise) -> NestedTensor:
        """An empty memory, and the bonus that `CountBonusPolicy` sets before each step."""
        bonus = tf.zeros([1, self.spec.actions.num_values])
        return {"memory": tf.zeros([1, self.memory.size]), "bonus": bonus}

    def act(self, observation: NestedTensor, situation: Situation) -> Decision:
        """Epsilon-greedy in the values plus the bonus. The memory is stored with the step."""
        config, memory, bonus = self.config, situation.state["memory"], situation.state["bonus"]
        inputs = flat_floats(observation, self.spec.observations)
        q = self.values(self.features(inputs, memory)) + self.td_deviation() * bonus  # [B, A]
        epsilon = 0.0
        if not situation.evaluation:
            decayed = config.epsilon_steps / (config.epsilon_steps + situation.steps)
            epsilon = tf.maximum(decayed, config.epsilon)
        action = epsilon_greedy(q, epsilon, situation.noise, legal_actions(observation))
        state = {**situation.state, "memory": self.memory(memory, inputs)}
        return Decision(action, state, extras=memory)

    def make_policy(self, context: PolicyContext) -> Policy:
        """`act` with the bonus. Evaluation keeps the repeat penalty, but has no visit counts."""
        settings = CountBonusSettings(
            num_actions=self.spec.actions.num_values,
            map_capacity=0 if context.evaluation else self.config.map_capacity,
            bonus_weight=self.config.bonus_weight,
            repeat_penalty=self.config.repeat_penalty,
        )
        return CountBonusPolicy(*CountBonusPolicy.trace(self, context), settings, context.rng)

    def experience(self) -> Replayed:
        """Sequences of `n_step` steps, which do not overlap and run on across episodes."""
        length, memory = self.config.n_step, Array([self.memory.size], np.float32)
        return Replayed(
            *masked_sequences(self.spec, length + 1, length, memory, EndBehavior.CONTINUE),
            self.config,
            steps_per_item=length,
            slowdown_steps=self.config.slowdown_steps,
        )

    def objectives(self) -> Sequence[Objective]:
        """Adam minimises `loss` over the whole network."""
        modules = self.sight, self.recall, self.torso, self.values, self.rewards
        optimizer = snt.optimizers.Adam(self.learning_rate)
        return [Objective("loss", self.loss, trainable_variables(modules), optimizer)]

    def loss(self, batch: MaskedStep, seed: Tensor) -> Loss:
        """The squared, normalised errors of the values and of the reward model.

        Like batch normalisation, it updates the running statistics as it goes.
        """
        config, steps = self.config, as_rollout(batch)  # [T, B]
        features = self.sequence_features(batch)  # [B * (T + 1), F]

        def by_time(rows: Tensor) -> Tensor:
            return time_first(tf.reshape(rows, [*batch.mask.shape, -1]))  # [T + 1, B, A]

        def normalized_error(head: PopArtHead, targets: Tensor, mask: Tensor) -> Tensor:
            targets = head.adapt(targets, mask)
            outputs = losses.select(by_time(head(features))[:-1], steps.action)
            return tf.where(mask, targets - outputs, 0.0)  # [T, B]

        legal = legal_actions(batch.observation)
        q = by_time(self.values.predict(features))  # [T + 1, B, A]
        v_t = self.soft_value(q, None if legal is None else time_first(legal))[1:]  # [T, B]

        r_t, reward_loss = steps.reward, 0.0
        if config.reward_model:
            # A terminal reward often decides the episode, and is too rare to be predicted well.
            modelled = steps.mask & (steps.discount > 0)
            predicted = losses.select(by_time(self.rewards.predict(features))[:-1], steps.action)
            r_t = tf.where(modelled, predicted, steps.reward)
            reward_loss = tf.square(normalized_error(self.rewards, steps.reward, modelled))

        discount_t = config.discount * steps.discount
        returns = losses.lambda_returns(r_t, discount_t, v_t, continues(steps), config.trace_decay)
        td_error = normalized_error(self.values, returns, steps.mask)  # [T, B]
        self.errors.update(td_error * self.values.scale(), steps.mask)

        loss = 0.5 * tf.reduce_mean(tf.square(td_error) + reward_loss, axis=0)  # [B]
        value = losses.masked_mean(v_t, steps.mask)
        metrics = {"value": value, "td_deviation": self.td_deviation()}
        return Loss(loss, sequence_priority(td_error, steps.mask), metrics)

    def sequence_features(self, batch: MaskedStep) -> Tensor:
        """The `features` of all rows, [B * (T + 1), F]. It first updates the inputs' scales."""
        inputs = flat_floats(merge_time(batch.observation), self.spec.observations)
        stored, final = merge_time((batch.extras, batch.mask == int(RowKind.FINAL)))
        # No memory is stored with a final observation, so it is computed from the row before.
        memory = tf.where(final[:, None], tf.roll(self.memory(stored, inputs), 1, 0), stored)
        self.sight.linear.update_scale(inputs)
        self.recall.update_scale(memory)
        return self.features(inputs, memory)

    def soft_value(self, q: Tensor, legal: Tensor) -> Tensor:
        """The value to bootstrap from: the mean of `q`, [..., A], under its own softmax.

        The maximum of noisy values is too high, and that bias adds up over a long horizon.
        """
        best = tf.reduce_max(mask_illegal(q, legal), axis=-1, keepdims=True)
        if not self.config.softness:
            return best[..., 0]
        temperature = self.config.softness * self.td_deviation() * self.values.scale()
        probabilities = tf.nn.softmax(mask_illegal((q - best) / temperature, legal))
        return tf.reduce_sum(probabilities * q, axis=-1)

    def updates(self) -> Sequence[Update]:
        """Calls `decay` after every update."""
        return [Update(self.decay)]

    def decay(self, batch: MaskedStep, seed: Tensor) -> None:
        """Applies the decoupled weight decay, and lowers the learning rate."""
        config = self.config
        for weights, penalty in (
            (self.recall.weights, config.memory_penalty),
            (self.sight.fourier_weights, config.wave_penalty),
        ):
            weights.assign(weights * tf.exp(-penalty * self.learning_rate))
        progress = tf.cast(self.age.assign_add(1), tf.float32) / config.annealing_updates
        self.learning_rate.assign(config.learning_rate * tf.math.rsqrt(1 + progress))
