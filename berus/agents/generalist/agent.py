"""One agent for tasks of unknown scale, noise, horizon and need of memory."""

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
    ManyViews,
    PeakLinear,
    PopArtHead,
    RunningMoments,
    flat_floats,
    flat_size,
    normalized_relu,
    variables_of,
)
from berus.specs import Array, EnvironmentSpec
from berus.types import MaskedStep, NestedTensor

from .policy import MappingPolicy, MappingSettings

_STATISTICS_DECAY = 0.99
_LEAST_DOUBT = 1e-3
"""The map must still lead while every reward, and so every error, has been 0."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class GeneralistConfig(ReplayConfig):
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
    """Bootstraps from a softmax of values at this many typical errors; 0 takes their maximum."""
    reward_model: bool = True
    """Returns sum predicted rewards instead of real ones, which takes out the noise."""
    hidden_sizes: Widths = (64, 64)
    """Widths of the network's hidden layers."""
    signs: bool = True
    """The network also reads the sign of each number."""
    frequencies: tuple[Positive, ...] = (8.0, 16.0, 32.0)
    """It also reads sines of each number's share of its peak, at these frequencies."""
    wave_penalty: NonNegative = 1.0
    """Weight decay on what reads the sines, so that they count only where they pay."""
    most_wave_inputs: Natural = 64
    """An observation with more numbers than this gets no sines."""
    memory_size: Natural = 64
    """Decaying sums of past observations. A larger observation is projected down at random."""
    memory_decay: Fraction = 0.99
    """The share of those sums that outlasts a step."""
    memory_penalty: NonNegative = 8.0
    """Weight decay on what reads the sums."""
    map_capacity: Natural = 4_096
    """Distinct observations whose actions are counted. With more, the bonus ends for good."""
    bonus_weight: NonNegative = 2.0
    """Weight of the bonus for seldom tried actions, in typical errors."""
    repeat_penalty: NonNegative = 1.0
    """Typical errors off an action for each time it was taken here since the last reward."""
    epsilon_steps: Positive = 100
    """The chance of a random action falls as `1 / (1 + steps / this)`."""
    epsilon: Fraction = 0.002
    """The least that this chance becomes."""


class Generalist(AgentDefinition):
    """Q(lambda) that is free of units, with a fading memory and a map of what it has tried."""

    Config = GeneralistConfig
    action_kinds = ("discrete",)
    config: GeneralistConfig

    def __init__(self, spec: EnvironmentSpec, config: GeneralistConfig) -> None:
        super().__init__(spec, config)
        inputs, actions = flat_size(spec.observations), spec.actions.num_values
        first, *others = config.hidden_sizes
        frequencies = config.frequencies if inputs <= config.most_wave_inputs else ()
        self.memory = FadingMemory(inputs, config.memory_size, config.memory_decay)
        self.sight = ManyViews(inputs, first, signs=config.signs, frequencies=frequencies)
        self.recall = PeakLinear(self.memory.size, first, deviation=0.0)
        self.torso = snt.nets.MLP(others, activation=normalized_relu, activate_final=True)
        head = config.hidden_sizes[-1], actions, _STATISTICS_DECAY
        self.values = PopArtHead(*head, least_share=0.01)
        self.rewards = PopArtHead(*head, least_share=1.0)
        self.errors = RunningMoments(decay=_STATISTICS_DECAY)
        self.learning_rate = tf.Variable(config.learning_rate, trainable=False)
        self.age = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._features(tf.zeros([1, inputs]), tf.zeros([1, self.memory.size]))

    def initial_state(self, noise: Noise) -> NestedTensor:
        """The policy sets the bonus before each step."""
        bonus = tf.zeros([1, self.spec.actions.num_values])
        return {"memory": tf.zeros([1, self.memory.size]), "bonus": bonus}

    def act(self, observation: NestedTensor, situation: Situation) -> Decision:
        config, state = self.config, situation.state
        inputs = flat_floats(observation, self.spec.observations)
        q = self.values(self._features(inputs, state["memory"])) + self._doubt() * state["bonus"]
        epsilon = 0.0
        if not situation.evaluation:
            falling = config.epsilon_steps / (config.epsilon_steps + situation.steps)
            epsilon = tf.maximum(falling, config.epsilon)
        action = epsilon_greedy(q, epsilon, situation.noise, legal_actions(observation))
        later = {**state, "memory": self.memory(state["memory"], inputs)}
        return Decision(action, later, state["memory"])

    def experience(self) -> Replayed:
        length, memory = self.config.n_step, Array([self.memory.size], np.float32)
        return Replayed(
            *masked_sequences(self.spec, length + 1, length, memory, EndBehavior.CONTINUE),
            self.config,
            steps_per_item=length,
            slowdown_steps=self.config.slowdown_steps,
        )

    def objectives(self) -> Sequence[Objective]:
        modules = self.sight, self.recall, self.torso, self.values, self.rewards
        variables = [variable for variable in variables_of(modules) if variable.trainable]
        return [Objective("loss", self._loss, variables, snt.optimizers.Adam(self.learning_rate))]

    def updates(self) -> Sequence[Update]:
        return [Update(self._anneal)]

    def _loss(self, batch: MaskedStep, seed: Tensor) -> Loss:
        """Like batch normalisation, it brings its statistics up to date as it goes."""
        steps, features = as_rollout(batch), self._read(batch)  # [B * (T + 1), F]

        def by_time(rows: Tensor) -> Tensor:
            return time_first(tf.reshape(rows, [*batch.mask.shape, -1]))  # [T + 1, B, A]

        def miss(head: PopArtHead, targets: Tensor, mask: Tensor) -> Tensor:
            targets = head.adapt(targets, mask)
            chosen = losses.select(by_time(head(features))[:-1], steps.action)
            return tf.where(mask, targets - chosen, 0.0)  # [T, B]

        legal = legal_actions(batch.observation)
        q = by_time(self.values.predict(features))
        v_t = self._soft_value(q, None if legal is None else time_first(legal))[1:]
        expected, squares = steps.reward, 0.0
        if self.config.reward_model:
            # A last reward often decides the episode, and is too rare to be predicted well.
            modelled = steps.mask & (steps.discount > 0)
            predicted = losses.select(by_time(self.rewards.predict(features))[:-1], steps.action)
            expected = tf.where(modelled, predicted, steps.reward)
            squares = tf.square(miss(self.rewards, steps.reward, modelled))
        outcome = expected, self.config.discount * steps.discount, v_t, continues(steps)
        returns = losses.lambda_returns(*outcome, self.config.trace_decay)
        error = miss(self.values, returns, steps.mask)
        self.errors.update(error * self.values.scale(), steps.mask)
        loss = 0.5 * tf.reduce_mean(tf.square(error) + squares, axis=0)
        metrics = {"value": losses.masked_mean(v_t, steps.mask), "doubt": self._doubt()}
        return Loss(loss, sequence_priority(error, steps.mask), metrics)

    def _soft_value(self, q: Tensor, legal: Tensor) -> Tensor:
        """The maximum of noisy values is too high, and that adds up over a long horizon."""
        best = tf.reduce_max(mask_illegal(q, legal), axis=-1, keepdims=True)
        if not self.config.softness:
            return best[..., 0]
        temperature = self.config.softness * self._doubt() * self.values.scale()
        shares = tf.nn.softmax(mask_illegal((q - best) / temperature, legal))
        return tf.reduce_sum(shares * q, axis=-1)

    def _read(self, batch: MaskedStep) -> Tensor:
        """The features of all rows. A final observation's row has no stored memory."""
        inputs = flat_floats(merge_time(batch.observation), self.spec.observations)
        stored, final = merge_time((batch.extras, batch.mask == int(RowKind.FINAL)))
        memory = tf.where(final[:, None], tf.roll(self.memory(stored, inputs), 1, 0), stored)
        self.sight.shares.track(inputs)
        self.recall.track(memory)
        return self._features(inputs, memory)

    def _features(self, inputs: Tensor, memory: Tensor) -> Tensor:
        return self.torso(normalized_relu(self.sight(inputs) + self.recall(memory)))

    def _doubt(self) -> Tensor:
        """The typical error of a value, in the value head's units."""
        return tf.maximum(self.errors.deviation(0.0) / self.values.scale(), _LEAST_DOUBT)

    def _anneal(self, batch: MaskedStep, seed: Tensor) -> None:
        config = self.config
        penalties = config.memory_penalty, config.wave_penalty
        for weights, penalty in zip(
            (self.recall.weights, self.sight.waves), penalties, strict=True
        ):
            weights.assign(weights * tf.exp(-penalty * self.learning_rate))
        age = tf.cast(self.age.assign_add(1), tf.float32) / config.annealing_updates
        self.learning_rate.assign(config.learning_rate * tf.math.rsqrt(1 + age))

    def make_policy(self, context: PolicyContext) -> Policy:
        config = self.config
        capacity = 0 if context.evaluation else config.map_capacity
        settings = MappingSettings(
            self.spec.actions.num_values, capacity, config.bonus_weight, config.repeat_penalty
        )
        return MappingPolicy(*MappingPolicy.trace(self, context), settings, context.rng)
