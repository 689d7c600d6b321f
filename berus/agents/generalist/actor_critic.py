"""The generalist's learner for continuous actions, many discrete ones, and mixtures of the two.

The exploiter and the smaller explorer are each a `Player`, which learns from replayed n-step
transitions. Both read the features of one encoder, which the exploiter's critic trains.

In shapes, B is the batch size and n is `n_step`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import sonnet as snt
import tensorflow as tf
import tree

from berus import losses, networks
from berus.adders import EndBehavior, RowKind
from berus.agents.definition import Decision, Loss, Noise, Objective, Situation, Tensor, Update
from berus.agents.experience import Replayed, masked_sequences
from berus.agents.exploration import SeededNoise, legal_actions
from berus.specs import Array, EnvironmentSpec
from berus.types import MaskedStep, NestedTensor

from .actions import ActionCodec, Draw
from .base import BaseLearner
from .config import GeneralistConfig
from .inputs import Inputs
from .memory import Reservoir
from .novelty import LARGEST_BONUS, EpisodicNovelty, LifelongNovelty
from .optimizer import EigenAdam
from .player import Player, Transitions
from .policy_networks import Encoder, PolicyNetwork

__all__ = ["ActorCritic"]

_CORRELATIONS = (0.0, 0.7, 0.95)
"""From one step to the next, of three noises whose sum is about pink (Eberhard et al. 2023)."""
_EXPLORER_SIZES = (64, 64)
_EXPLORER_ENTROPIES = (0.0, 0.5)
_ROTATION_PERIOD = 400
_NOVELTY_TARGETS, _NOVELTY_GAIN = 32, 3.0


class Extras(NamedTuple):
    """What the actor stores with each step."""

    memory: Tensor
    change: Tensor
    """The observation less the one before, from which a layer reads velocities at once."""
    new: Tensor
    """The observation's episodic novelty."""
    episodes: Tensor
    """How many the actor has played."""


class Acting(snt.Module):
    """All that evaluation needs of what is trained."""

    def __init__(self, encoder: Encoder, policy: PolicyNetwork) -> None:
        super().__init__()
        self.encoder, self.policy = encoder, policy

    def decay(self, learning_rate: Tensor) -> None:
        """Call it after each step of the optimiser."""
        self.encoder.decay(learning_rate)


class ActorCritic(BaseLearner):
    """Scale-free actor-critic with a reservoir for memory, and an explorer that seeks novelty.

    Attributes:
        codec: Converts between actions and the vectors that the networks have for them.
        reservoir: Keeps the memory of the episode.
        memory_scale: Standardises that memory. Likewise `change_scale`.
        episodes: The most that an actor is known to have played.
        episodic: An observation's novelty in its episode.
    """

    action_kinds = ("multi-discrete", "continuous", "unbounded", "nested")

    def __init__(self, spec: EnvironmentSpec, config: GeneralistConfig) -> None:
        super().__init__(spec, config.filled(actor_critic=True))
        config, summary = self.config, self.reader.summary_size
        self.codec = codec = ActionCodec(spec.actions)
        self.reservoir = Reservoir(summary, codec.size, config.memory_size)
        widths = {"memory": self.reservoir.size, "change": self.reservoir.seen_size}
        self.memory_scale, self.change_scale = map(networks.Whitener, widths.values())
        encoder = Encoder(self.reader, widths if config.memory_size else {}, pooled=config.pooling)
        sizes = config.policy_sizes, config.hidden_sizes
        entropies = config.target_entropy, config.choice_entropy
        self.exploiter = Player(codec, encoder.size, *sizes, entropies)
        self.explorer = Player(
            codec, encoder.size, _EXPLORER_SIZES, _EXPLORER_SIZES, _EXPLORER_ENTROPIES
        )
        self.network = Acting(encoder, self.exploiter.policy)
        self.lifelong = LifelongNovelty(summary, 1, _NOVELTY_TARGETS)
        self.episodes = tf.Variable(0.0, trainable=False)
        self.episodic = EpisodicNovelty(summary)

        inputs = self.reader(networks.zero_batch(spec.observations))  # The calls make variables.
        features = self.features(self.network, inputs, *(tf.zeros([1, n]) for n in widths.values()))
        self.lifelong(inputs.summary)
        self.average = networks.clone(self.network)

        players = self.exploiter, self.explorer
        critics = [encoder, self.lifelong, *(player.critic for player in players)]
        policies = [(player.policy, player.log_temperatures) for player in players]
        self._objectives = []
        for name, loss, trained, layers in zip(
            ("critics", "policies"),
            (self.critic_loss, self.policy_loss),
            map(networks.trainable_variables, (critics, policies)),
            self.exploiter.layers(features, tf.zeros([1, codec.size])),
            strict=True,
        ):
            matrices = [matrix for matrix, _ in layers if config.eigenbasis]
            optimizer = EigenAdam(self.learning_rate, trained, matrices)
            self._objectives.append(Objective(name, loss, trained, optimizer))

    def features(self, network: Acting, inputs: Inputs, memory: Tensor, change: Tensor) -> Tensor:
        """What the policies and the critics read, [B, F].

        Past rewards and the sums tell episodes apart. While there are few, a critic would learn
        each one's luck from them, and not what the state has to do with it. So they wait.
        """
        waits = tf.cast(self.episodes < self.config.long_memory_episodes, tf.float32)
        memory = self.memory_scale(memory) * (1 - waits * self.reservoir.is_long_term)
        return network.encoder(inputs, memory, self.change_scale(change))

    def initial_state(self, noise: Noise) -> NestedTensor:
        """An empty memory, and noise. `ExploringPolicy` sets the last three.

        The noise has a size for each episode, since some rewards need a long run of exact actions.
        """
        return {
            "memory": tf.zeros([1, self.reservoir.size]),
            "choice": tf.zeros([1, self.reservoir.choice_size]),
            "started": tf.zeros([1, 1]),
            "recent": self.episodic.initial_state(),
            "normal": noise.normal([1, len(_CORRELATIONS), max(self.codec.continuous, 1)]),
            "uniform": noise.uniform([1, max(self.codec.choices, 1)]),
            "size": tf.sqrt(2 * noise.uniform([1, 1])),
            "explores": tf.zeros([1, 1], tf.bool),
            "stickiness": tf.zeros([1, 1]),
            "episodes": tf.zeros([1]),
        }

    def act(self, observation: NestedTensor, situation: Situation) -> Decision:
        """Samples the policy of the episode's player. Evaluation takes the exploiter's mean."""
        state, reservoir, legal = dict(situation.state), self.reservoir, legal_actions(observation)
        inputs, inverse_length = self.reader(observation), self.reader.inverse_length()
        has_scale = self.reader.has_varied()  # Until then, replay would get outliers.
        seen = has_scale * reservoir.seen(inputs.summary, inverse_length)
        change = state["started"] * (seen - state["choice"][:, : reservoir.seen_size])
        state["memory"] = reservoir(state["memory"], state["choice"], situation.reward)
        network = self.average if situation.evaluation else self.network
        features = self.features(network, inputs, state["memory"], change)
        outputs, draw = network.policy(features), None
        extras: NestedTensor = ()

        if not situation.evaluation:
            outputs = tf.where(state["explores"], self.explorer.policy(features), outputs)
            draw = self.next_draw(state, situation.noise)
            new, state["recent"] = self.episodic(inputs.summary * inverse_length, state["recent"])
            extras = Extras(state["memory"], change, new, state["episodes"])

        vector = self.codec.sample(outputs, legal, draw)
        if situation.recorded is not None:
            vector = self.codec.encode(situation.recorded)
        state["choice"] = reservoir.with_action(seen, vector)
        state["started"] = has_scale * tf.ones_like(state["started"])
        return Decision(self.codec.decode(vector), state, extras)

    def next_draw(self, state: dict[str, Tensor], noise: Noise) -> Draw:
        """Moves the noise in `state` on by a step, unless the explorer holds it."""
        normal, uniform = state["normal"], state["uniform"]
        kept = np.array(_CORRELATIONS, np.float32)[:, None] * self.config.pink_noise
        moved = kept * normal + np.sqrt(1 - kept**2) * noise.normal(normal.shape)
        holds = noise.uniform([normal.shape[0], 1]) < state["stickiness"]
        state["normal"] = tf.where(holds[:, None], normal, moved)
        state["uniform"] = tf.where(holds, uniform, noise.uniform(uniform.shape))
        size = tf.where(state["explores"], 1.0, state["size"]) / len(kept) ** 0.5
        return Draw(size * tf.reduce_sum(state["normal"], axis=1), state["uniform"])

    def experience(self) -> Replayed:
        """A sequence of `n_step` steps from each step on. They run on across episodes."""
        shapes = (self.reservoir.size,), (self.reservoir.seen_size,), (), ()
        extras = Extras._make(Array(shape, np.float32) for shape in shapes)
        length = self.config.n_step + 1
        sequences = masked_sequences(self.spec, length, 1, extras, EndBehavior.CONTINUE)
        config = self.config
        return Replayed(*sequences, config, slowdown_steps=config.slowdown_steps, recent=True)

    def objectives(self) -> Sequence[Objective]:
        """The critics step first and then the policies, each with an optimiser of its own."""
        return self._objectives

    def critic_loss(self, batch: MaskedStep, seed: Tensor) -> Loss:
        """The Huber losses of the normalised TD errors, and the error of novelty's predictor.

        Like batch normalisation, it updates the running statistics as it goes.
        """
        config, noise = self.config, SeededNoise(seed)
        steps, last, inputs_t = self.transitions(batch, learn=True)
        bound = self.reservoir.largest_reward / max(1 - config.discount, 1e-9)
        error = self.exploiter.td_error(steps, bound, noise)
        loss = losses.huber(error, 1.0)

        if config.explorer_share:
            half = _half(config.batch_size)
            inputs, new = inputs_t.summary[:half], _rows(batch.extras.new, last)[:half]
            loss += self.explorer_loss(steps.first(half), inputs, new, noise)
        return Loss(loss, tf.abs(error), {"scale": self.exploiter.critic.head.scale()})

    def explorer_loss(
        self, steps: Transitions, inputs: Tensor, new: Tensor, noise: Noise
    ) -> Tensor:
        """That of its critic and of novelty's predictor. It is paid for where a transition ends.

        Novelty reads squashed `inputs`. Otherwise the explorer would only seek ever higher speeds.
        """
        config, steps = self.config, tree.map_structure(_without_gradient, steps)
        errors = self.lifelong(_NOVELTY_GAIN * tf.tanh(inputs) * self.reader.inverse_length())
        self.lifelong.errors.update(errors[:, 0], steps.mask)
        discount = config.explorer_discount**config.n_step * tf.sign(steps.discount)
        steps = steps._replace(reward=self.bonus(errors, new)[:, 0], discount=discount)
        bound = LARGEST_BONUS / max(1 - config.explorer_discount, 1e-9)
        error = self.explorer.td_error(steps, bound, noise)
        return tf.reduce_mean(losses.huber(error, 1.0) + errors[:, 0])

    def policy_loss(self, batch: MaskedStep, seed: Tensor) -> Loss:
        """Each player's, on part of the batch, since a policy needs fewer items than a critic."""
        config, noise, half = self.config, SeededNoise(seed), _half(self.config.batch_size)
        steps = self.transitions(tree.map_structure(lambda x: x[:half], batch))[0]
        loss, entropy = self.exploiter.policy_loss(steps, noise)
        total = losses.masked_mean(loss, steps.mask)
        if config.explorer_share:
            steps = steps.first(_half(half))
            total += losses.masked_mean(self.explorer.policy_loss(steps, noise)[0], steps.mask)
        metrics = {"entropy": entropy[:, 0], "choice_entropy": entropy[:, 1]}
        return Loss(tf.fill([config.batch_size], total), metrics=metrics)

    def transitions(
        self, batch: MaskedStep, *, learn: bool = False
    ) -> tuple[Transitions, Tensor, Inputs]:
        """From each sequence's first row to its last, or to the end of that row's episode.

        Returns:
            The transitions, the latest row of each that has extras, and the inputs at its end.
        """
        is_step = tf.cast(batch.mask == int(RowKind.TRANSITION), tf.float32)  # [B, n + 1]
        goes_on, reward, discount, length = is_step[:, 0], 0.0, 1.0, 0.0
        for t in range(self.config.n_step):
            reward += goes_on * discount * batch.reward[:, t]
            discount *= goes_on * self.config.discount * batch.discount[:, t] + (1 - goes_on)
            length += goes_on
            goes_on *= is_step[:, t + 1]
        end = tf.cast(length, tf.int32)
        before, is_final = tf.maximum(end - 1, 0), goes_on[:, None] == 0
        last = tf.where(is_final[:, 0], before, end)

        first = tree.map_structure(lambda x: x[:, 0], batch)
        inputs = self.reader(first.observation, learn=learn)
        if learn:
            self.reservoir.update(batch.reward)
            self.episodes.assign(tf.maximum(self.episodes, tf.reduce_max(first.extras.episodes)))
            self.memory_scale.update(first.extras.memory)
            self.change_scale.update(first.extras.change)
        o_t = _rows(batch.observation, end)
        inputs_t, (memory_t, change_t, *_) = self.reader(o_t), _rows(batch.extras, last)

        # No extras are stored with a final observation, so they are computed from the row before.
        o_tm1, a_tm1, r_t = _rows((batch.observation, batch.action, batch.reward), before)
        seen_tm1, seen_t = (
            self.reservoir.seen(x.summary, self.reader.inverse_length())
            for x in (self.reader(o_tm1), inputs_t)
        )
        choice = self.reservoir.with_action(seen_tm1, self.codec.encode(a_tm1))
        memory_t = tf.where(is_final, self.reservoir.at_end(memory_t, choice, r_t), memory_t)
        change_t = tf.where(is_final, seen_t - seen_tm1, change_t)

        steps = Transitions(
            features=self.features(self.network, inputs, *first.extras[:2]),
            legal=legal_actions(first.observation),
            action=self.codec.encode(first.action),
            reward=reward,
            discount=discount,
            next_features=self.features(self.network, inputs_t, memory_t, change_t),
            next_legal=legal_actions(o_t),
            mask=end > 0,
        )
        return steps, last, inputs_t

    def refresh(self, batch: MaskedStep, seed: Tensor) -> None:
        """Also takes the weights back to unit length, and shows the optimisers their inputs."""
        steps = self.transitions(batch)[0]
        layers = self.exploiter.layers(steps.features, steps.action)
        for objective, own in zip(self._objectives, layers, strict=True):
            objective.optimizer.observe(own)
        self.exploiter.project()
        self.explorer.project()
        super().refresh(batch, seed)

    def updates(self) -> Sequence[Update]:
        """Also calls `rotate` now and then."""
        return [*super().updates(), Update(self.rotate, period=_ROTATION_PERIOD)]

    def rotate(self, batch: MaskedStep, seed: Tensor) -> None:
        """Renews the bases in which the optimisers work."""
        for objective in self._objectives:
            objective.optimizer.rotate()


def _half(count: int) -> int:
    return -(-count // 2)


def _rows(sequences: NestedTensor, index: Tensor) -> NestedTensor:
    """One row of each sequence: from [B, n + 1, ...] and [B] to [B, ...]."""
    return tree.map_structure(lambda x: tf.gather(x, index, batch_dims=1), sequences)


def _without_gradient(x: Tensor) -> Tensor:
    return x if x is None else tf.stop_gradient(x)
