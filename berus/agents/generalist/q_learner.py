"""The generalist's learner for one discrete action, or a few that count as one.

One network learns two sets of Q-values from replayed sequences, by Peng's Q(lambda) with no target
network: the exploiter's, of the task's rewards, and the explorer's, of novelty.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import sonnet as snt
import tensorflow as tf

from berus import losses, networks
from berus.adders import EndBehavior, RowKind
from berus.agents.definition import (
    Decision,
    Loss,
    Noise,
    Objective,
    Situation,
    Tensor,
)
from berus.agents.experience import Replayed, Rollout, masked_sequences
from berus.agents.exploration import epsilon_greedy, legal_actions
from berus.agents.sequences import as_rollout, continues, merge_time, time_first
from berus.specs import Array, EnvironmentSpec
from berus.types import MaskedStep, NestedTensor

from .base import BaseLearner
from .config import GeneralistConfig
from .inputs import Inputs
from .memory import Reservoir
from .novelty import LARGEST_BONUS, EpisodicNovelty, LifelongNovelty
from .q_network import Network

__all__ = ["QLearner"]

_LARGEST_GAP = 0.5
"""Only gaps below this, in deviations of the returns, are widened. Without a limit, wider gaps
raise the deviation and with it the values' noise, which widens the gaps, until they diverge."""
_EXPLORER_NOISE, _NEARLY_GREEDY, _HOLD_BONUS = 0.03, 0.1, 0.3
"""These are in deviations of the explorer's returns."""
_PREDICTABLE = 0.1
"""From this share of explained variance up, the reward model's whole gradient reaches the torso."""


class Extras(NamedTuple):
    """What the actor stores with each step."""

    memory: Tensor
    new: Tensor
    """The observation's episodic novelty."""
    explored: Tensor
    forecast: Tensor
    """The reward that was predicted."""


class QLearner(BaseLearner):
    """Scale-free Q(lambda) with a reservoir for memory, and an explorer that seeks novelty.

    Attributes:
        reservoir: Keeps the memory of the episode.
        memory_scale: Standardises that memory.
        episodic: An observation's novelty in its episode.
        explained: Its mean is the share of the rewards' variance that forecasts have explained.
    """

    action_kinds = ("discrete",)

    def __init__(self, spec: EnvironmentSpec, config: GeneralistConfig) -> None:
        super().__init__(spec, config.filled(actor_critic=False))
        actions, sizes = spec.actions.num_values, self.config.hidden_sizes
        self.reservoir = Reservoir(self.reader.summary_size, actions, config.memory_size)
        self.memory_scale = networks.Whitener(self.reservoir.size)
        remembered = self.reservoir.size if config.memory_size else 0
        self.network = Network(self.reader, remembered, actions, sizes, pooled=config.pooling)
        self.lifelong = LifelongNovelty(self.reader.summary_size, actions)
        self.episodic = EpisodicNovelty(self.reader.summary_size)
        self.explained = networks.RunningMoments(decay=0.99)

        inputs = self.reader(networks.zero_batch(spec.observations))  # The calls make variables.
        self.features(self.network, inputs, tf.zeros([1, self.reservoir.size]))
        self.lifelong(inputs.summary)
        self.average = networks.clone(self.network)

    def features(self, network: Network, inputs: Inputs, memory: Tensor) -> Tensor:
        """What the heads of `network` read, [B, F]."""
        return network(inputs, self.memory_scale(memory), self.reader.inverse_length())

    def initial_state(self, noise: Noise) -> NestedTensor:
        """An empty memory. `ExploringPolicy` sets "explores" and "stickiness".

        Most episodes get little noise, since some rewards need a long run of exact actions.
        """
        return {
            "memory": tf.zeros([1, self.reservoir.size]),
            "choice": tf.zeros([1, self.reservoir.choice_size]),
            "recent": self.episodic.initial_state(),
            "action": tf.fill([1], -1),
            "noise": self.config.action_noise * noise.uniform([1, 1]) ** 2,
            "explores": tf.zeros([1, 1], tf.bool),
            "stickiness": tf.zeros([1, 1]),
        }

    def act(self, observation: NestedTensor, situation: Situation) -> Decision:
        """Greedy, but noisy in training. The memory and the episodic novelty are stored."""
        config, state, noise = self.config, dict(situation.state), situation.noise
        inputs, inverse_length = self.reader(observation), self.reader.inverse_length()
        state["memory"] = self.reservoir(state["memory"], state["choice"], situation.reward)
        network = self.average if situation.evaluation else self.network
        features = self.features(network, inputs, state["memory"])
        q = network.values(features)  # [B, A]

        epsilon: Tensor = 0.0
        if not situation.evaluation:
            unit_rows = inputs.summary * inverse_length
            new, state["recent"] = self.episodic(unit_rows, state["recent"])
            bonus = self.bonus(self.lifelong(unit_rows), new) / network.novelty.scale()
            holds = tf.cast(noise.uniform([q.shape[0], 1]) < state["stickiness"], tf.float32)
            held = holds * tf.one_hot(state["action"], q.shape[1], on_value=_HOLD_BONUS)
            jitter = noise.normal(q.shape)
            curious = network.novelty(features) + bonus + _EXPLORER_NOISE * jitter + held
            q = tf.where(state["explores"], curious, q + state["noise"] * jitter)
            decayed = config.epsilon_steps / (config.epsilon_steps + situation.steps)
            epsilon = tf.maximum(decayed, config.epsilon)

        action = epsilon_greedy(q, epsilon, noise, legal_actions(observation))
        action = tf.cast(situation.taken(action), tf.int32)
        choice = self.reservoir.choice(inputs.summary, inverse_length, action)
        state.update(action=action, choice=choice)
        if situation.evaluation:
            return Decision(action, state)
        forecast = losses.select(network.rewards.predict(features), action)
        return Decision(action, state, Extras(state["memory"], new, state["explores"], forecast))

    def experience(self) -> Replayed:
        """Sequences of `n_step` steps, which do not overlap and run on across episodes."""
        length, number = self.config.n_step, Array([], np.float32)
        extras = Extras(Array([self.reservoir.size], np.float32), number, Array([1], bool), number)
        return Replayed(
            *masked_sequences(self.spec, length + 1, length, extras, EndBehavior.CONTINUE),
            self.config,
            steps_per_item=length,
            slowdown_steps=self.config.slowdown_steps,
        )

    def objectives(self) -> Sequence[Objective]:
        """Adam minimises `loss` over the network and the novelty's predictor."""
        variables = networks.trainable_variables((self.network, self.lifelong))
        return [Objective("loss", self.loss, variables, snt.optimizers.Adam(self.learning_rate))]

    def loss(self, batch: MaskedStep, seed: Tensor) -> Loss:
        """The squared, normalised errors of the three heads, and the predictor's error.

        Like batch normalisation, it updates the running statistics as it goes.
        """
        config, network, steps = self.config, self.network, as_rollout(batch)  # [T, B]
        inputs, memory = self.read(batch)
        features = _by_time(self.features(network, inputs, memory), batch)  # [T + 1, B, F]
        legal, extras = legal_actions(time_first(batch.observation)), time_first(batch.extras)

        r_t, loss = steps.reward, 0.0
        if config.reward_model:
            r_t, error = self.model_rewards(features, steps, extras.forecast[:-1])
            loss += tf.square(error)

        q = network.values.predict(features)  # [T + 1, B, A]
        v = tf.reduce_max(losses.mask_illegal(q, legal), axis=-1)
        bound = self.reservoir.largest_reward / max(1 - config.discount, 1e-9)
        v_t, discount_t = tf.clip_by_value(v[1:], -bound, bound), config.discount * steps.discount
        returns = losses.lambda_returns(r_t, discount_t, v_t, continues(steps), config.trace_decay)
        gap = (v[:-1] - losses.select(q[:-1], steps.action)) / network.values.scale()
        penalty = tf.where(steps.mask, config.gap_weight * tf.minimum(gap, _LARGEST_GAP), 0.0)
        td_error = _error(network.values, features, steps, returns, steps.mask) - penalty
        loss += tf.square(td_error)
        priority = losses.sequence_priority(td_error, steps.mask)

        if config.explorer_share:
            errors = _by_time(self.lifelong(inputs.summary * self.reader.inverse_length()), batch)
            taken = tf.where(steps.mask, losses.select(errors[:-1], steps.action), 0.0)
            self.lifelong.errors.update(taken, steps.mask)
            bonus = self.bonus(errors, extras.new)  # [T + 1, B, A]
            pull = tf.where(extras.explored, 1.0, config.side_gradient)
            td_error = self.explorer_error(_damped(features, pull), steps, bonus, legal)
            loss += tf.square(td_error) + taken
            priority += losses.sequence_priority(td_error, steps.mask)

        metrics = {"value": losses.masked_mean(v_t, steps.mask), "scale": network.values.scale()}
        return Loss(0.5 * tf.reduce_mean(loss, axis=0), priority, metrics)

    def model_rewards(
        self, features: Tensor, steps: Rollout, forecasts: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The rewards that returns sum, and the reward model's error, both [T, B].

        The model is judged by its forecasts in acting, since in replay it learns noise by heart.
        """
        # A terminal reward often decides the episode, and is too rare to be predicted well.
        head, modelled = self.network.rewards, steps.mask & (steps.discount > 0)
        predicted = losses.select(head.predict(features)[:-1], steps.action)
        pull = tf.cast(self.explained.mean, tf.float32) / _PREDICTABLE
        features = _damped(features, tf.clip_by_value(pull, self.config.side_gradient, 1.0))
        error = _error(head, features, steps, steps.reward, modelled)
        self.explained.update(head.normalize(steps.reward) * head.normalize(forecasts), modelled)
        return tf.where(modelled, predicted, steps.reward), error

    def explorer_error(
        self, features: Tensor, steps: Rollout, bonus: Tensor, legal: Tensor
    ) -> Tensor:
        """The explorer's TD error, [T, B].

        Its head learns only the later bonuses. An action's own is added to that, so it counts
        before the action has ever been taken.
        """
        head, lambda_ = self.network.novelty, self.config.explorer_trace_decay
        most = LARGEST_BONUS / max(1 - self.config.explorer_discount, 1e-9)
        q = tf.clip_by_value(head.predict(features), -most, most) + bonus
        v = tf.reduce_max(losses.mask_illegal(q, legal), axis=-1)
        # Watkins's cut. Otherwise a path that was last taken by a worse policy would stay shunned.
        is_greedy = v[:-1] - losses.select(q[:-1], steps.action) <= _NEARLY_GREEDY * head.scale()
        goes_on = continues(steps) & losses.next_row(is_greedy)
        discount_t = self.config.explorer_discount * steps.discount
        r_t = losses.select(bonus[:-1], steps.action)
        returns = losses.lambda_returns(r_t, discount_t, v[1:], goes_on, lambda_)
        return _error(head, features, steps, returns - r_t, steps.mask)

    def read(self, batch: MaskedStep) -> tuple[Inputs, Tensor]:
        """The inputs and the memory of all rows, [B * (T + 1), ...]. It updates their scales."""
        rows = merge_time(batch)
        inputs, stored = self.reader(rows.observation, learn=True), rows.extras.memory
        self.reservoir.update(rows.reward)
        # No memory is stored with a final observation, so it is computed from the row before.
        choice = self.reservoir.choice(inputs.summary, self.reader.inverse_length(), rows.action)
        at_end = tf.roll(self.reservoir.at_end(stored, choice, rows.reward), 1, axis=0)
        memory = tf.where(rows.mask[:, None] == int(RowKind.FINAL), at_end, stored)
        self.memory_scale.update(memory)
        return inputs, memory


def _by_time(rows: Tensor, batch: MaskedStep) -> Tensor:
    """From [B * (T + 1), ...] to [T + 1, B, ...]."""
    return time_first(tf.reshape(rows, [*batch.mask.shape, *rows.shape[1:]]))


def _damped(x: Tensor, share: Tensor) -> Tensor:
    """`x`, through which only that share of a gradient passes."""
    return share * x + tf.stop_gradient((1 - share) * x)


def _error(
    head: networks.PopArtHead, features: Tensor, steps: Rollout, targets: Tensor, mask: Tensor
) -> Tensor:
    """The targets less the head's outputs for the actions taken, in its normalised units."""
    targets = head.adapt(targets, mask)
    return tf.where(mask, targets - losses.select(head(features)[:-1], steps.action), 0.0)
