"""Agent57 (Badia et al. 2020): r2d2 with directed exploration.

An intrinsic reward pays for observations that are new, both in this episode and in all of training.
One network learns the values of the environment's reward, and another those of the intrinsic one,
both by Retrace. They stand for a family of policies, each with its own weight beta of the intrinsic
values and its own discount. A bandit picks the policy, or arm, for each episode.

Unlike in the paper, `1 - gamma` grows geometrically over the arms. The target policy is greedy, so
a trace ends at any other action, and no behaviour probability is stored. Evaluation has no bandit
of its own, and plays the arm with the best mean return in training.

Shapes are named as in r2d2.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import sonnet as snt
import tensorflow as tf
import tree

from berus import losses, networks
from berus.agents.definition import Decision, Loss, Noise, Objective, Situation, Tensor, Update
from berus.agents.experience import Rollout
from berus.agents.exploration import epsilon_greedy, legal_actions
from berus.agents.policy import Policy, PolicyContext
from berus.agents.r2d2 import R2D2, R2D2Config
from berus.agents.sequences import as_rollout, continues, fill_final_rows, merge_time, time_first
from berus.agents.traced_policy import Trace, batched
from berus.config import Count, Fraction, NonNegative, Positive
from berus.losses import signed_hyperbolic, signed_parabolic
from berus.specs import EnvironmentSpec
from berus.types import MaskedStep, NestedSpec, NestedTensor

from .bandit import SlidingWindowUCB, arm_betas, arm_discounts
from .novelty import Novelty, NoveltySettings
from .policy import NoveltyPolicy

__all__ = ["Agent57", "Agent57Config", "SplitQNetwork"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Agent57Config(R2D2Config):
    """The options of `Agent57`, beside those of r2d2."""

    discount: Fraction = 0.9999
    """Gamma of the first arm, which ignores the intrinsic reward."""
    lowest_discount: Fraction = 0.99
    """Gamma of the last arm, the most curious."""
    n_step: Count = 1
    """It has no effect here: Retrace sums rewards for as long as the actions were greedy."""
    updates_per_step: Positive = 0.25
    arms: Count = 32
    """Policies in the family. Each has its own beta, and its own gamma."""
    bonus_weight: NonNegative = 0.3
    """Beta of the last arm: its weight of the intrinsic reward. With 0, no arm is curious."""
    trace_decay: Fraction = 0.95
    """Lambda of Retrace."""
    bandit_window: Count = 160
    """The latest episodes whose returns an actor's bandit remembers."""
    bandit_epsilon: Fraction = 0.5
    """Chance that an episode gets a random arm."""
    bandit_optimism: NonNegative = 1.0
    """Weight of the bandit's UCB term, `1 / sqrt(count)`, beside an arm's mean return."""
    neighbours: Count = 10
    """The nearest neighbours in the episodic memory that the intrinsic reward counts."""
    kernel_width: Positive = 1e-4
    """The squared distance, as a fraction of its running mean, at which a neighbour counts half."""
    episodic_capacity: Count = 30_000
    """The latest observations of an episode that the episodic memory holds."""
    max_lifelong_factor: Positive = 5.0
    """The most that lifelong novelty may multiply the episodic reward by."""
    embedding_size: Count = 32
    """Width of the networks that measure novelty."""
    novelty_learning_rate: Positive = 5e-4
    """Adam's step size for those networks."""
    novelty_rows: Count = 5
    """The rows at the end of each replayed sequence that they learn from."""


class SplitQNetwork(snt.Module):
    """Two `RecurrentQNetwork`s, for the extrinsic and the intrinsic reward, run as one.

    Its values are a pair, and its state is the two networks' states in one list.
    """

    def __init__(self, extrinsic: snt.Module, intrinsic: snt.Module) -> None:
        super().__init__()
        self.extrinsic, self.intrinsic = extrinsic, intrinsic

    def initial_state(self) -> list[Any]:
        """The state at an episode's start, with a batch axis of 1."""
        return [*self.extrinsic.initial_state(), *self.intrinsic.initial_state()]

    def __call__(
        self, observation: NestedTensor, context: Tensor, state: list[Any]
    ) -> tuple[tuple[Tensor, Tensor], list[Any]]:
        """Takes one step, and returns both networks' values, [B, A], and the next state."""
        half = len(state) // 2
        q_e, state_e = self.extrinsic(observation, context, state[:half])
        q_i, state_i = self.intrinsic(observation, context, state[half:])
        return (q_e, q_i), [*state_e, *state_i]

    def unroll(
        self,
        observation: NestedTensor,
        context: Tensor,
        first: Tensor,
        state: list[Any],
        burn_in: int,
    ) -> tuple[Tensor, Tensor]:
        """Both networks' values after the burn-in, [T + 1, B, A]."""
        half = len(state) // 2
        q_e = self.extrinsic.unroll(observation, context, first, state[:half], burn_in)
        q_i = self.intrinsic.unroll(observation, context, first, state[half:], burn_in)
        return q_e, q_i


class Agent57(R2D2):
    """r2d2 with episodic and lifelong curiosity, and a bandit over policies (Badia et al. 2020).

    Attributes:
        betas: Each arm's weight of the intrinsic reward.
        discounts: Each arm's gamma.
        embedding: The inverse dynamics model, in whose features episodic novelty is measured.
        lifelong: The random network distillation that measures lifelong novelty.
        bandit: Picks the arms. Evaluation shares it with training, and so knows the best one.
        novelty: Computes the intrinsic reward. Evaluation shares that too.
    """

    Config = Agent57Config

    def __init__(self, spec: EnvironmentSpec, config: Agent57Config) -> None:
        super().__init__(spec, config)
        self.betas = arm_betas(config.arms, config.bonus_weight)
        self.discounts = arm_discounts(config.arms, config.discount, config.lowest_discount)
        self.embedding = networks.InverseNetwork(spec, config.embedding_size)
        features = self.embedding.features(networks.zero_batch(spec.observations))
        self.embedding.inverse_loss(features, tf.zeros(1, tf.int32), features)  # Creates variables.
        lifelong = networks.DistillationNetwork(spec.observations, config.embedding_size)
        self.lifelong = networks.build(lifelong, spec.observations)
        self.bandit = SlidingWindowUCB(
            config.arms, config.bandit_window, config.bandit_epsilon, config.bandit_optimism
        )
        settings = NoveltySettings(
            neighbours=config.neighbours,
            kernel_width=config.kernel_width,
            episodic_capacity=config.episodic_capacity,
            max_lifelong_factor=config.max_lifelong_factor,
        )
        self.novelty = Novelty(settings)

    def make_network(self) -> snt.Module:
        """Two of r2d2's networks, each with a torso of its own."""
        return SplitQNetwork(super().make_network(), super().make_network())

    def context(self, previous: dict[str, Tensor]) -> Tensor:
        """Adds the previous intrinsic reward and the one-hot arm to what the networks read."""
        arm = tf.one_hot(previous["arm"], self.config.arms)
        bonus = signed_hyperbolic(previous["bonus"])[..., None]
        return tf.concat([super().context(previous), bonus, arm], axis=-1)

    def mixed_values(self, q: tuple[Tensor, Tensor], arm: Tensor) -> Tensor:
        """`h(h^-1(Q_e) + beta * h^-1(Q_i))`, [..., A], with the beta of each `arm`, [...]."""
        q_e, q_i = q
        beta = tf.gather(self.betas, arm)[..., None]
        return signed_hyperbolic(signed_parabolic(q_e) + beta * signed_parabolic(q_i))

    def initial_state(self, noise: Noise | None = None) -> dict[str, Any]:
        """Adds the arm and the previous intrinsic reward, both of which `NoveltyPolicy` sets."""
        return {**super().initial_state(), "arm": tf.constant([0]), "bonus": tf.zeros(1)}

    def act(self, observation: NestedTensor, situation: Situation) -> Decision:
        """Acts epsilon-greedily on the mixed values of the episode's arm."""
        extras = {**situation.state, "reward": situation.reward}
        q, cores = self.networks(observation, self.context(extras), extras["cores"])
        mixed, epsilon = self.mixed_values(q, extras["arm"]), self.exploration_rate(situation)
        action = epsilon_greedy(mixed, epsilon, situation.noise, legal_actions(observation))
        taken = tf.cast(situation.taken(action), tf.int32)
        return Decision(action, {**situation.state, "cores": cores, "action": taken}, extras)

    def embed(self, observation: NestedTensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """What novelty is measured by: the embedding, [B, E], and the distillation error, [B]."""
        return self.embedding.features(observation), self.lifelong(observation)

    def make_policy(self, context: PolicyContext) -> Policy:
        """`act`, with the bandit and the intrinsic reward around it."""
        act, start = NoveltyPolicy.trace(self, context)
        embed = Trace.of(self.embed, batched(self.spec.observations, 1))
        return NoveltyPolicy(
            act, start, embed, self.bandit, self.novelty, context.rng, evaluation=context.evaluation
        )

    def extras_spec(self) -> NestedSpec:
        """Adds "earned", the step's own intrinsic reward. "bonus" is that of the step before."""
        spec = super().extras_spec()
        return spec | {"earned": spec["bonus"]}

    def previous_step(self, rows: MaskedStep) -> dict[str, Tensor]:
        """Adds the arm and the previous intrinsic reward."""
        return super().previous_step(rows) | {
            "arm": fill_final_rows(rows.extras["arm"], rows.extras["arm"], rows.mask),
            "bonus": fill_final_rows(rows.extras["bonus"], rows.extras["earned"], rows.mask),
        }

    def objectives(self) -> Sequence[Objective]:
        """Adds a second Adam, which minimises `novelty_loss`."""
        variables = networks.trainable_variables((self.embedding, self.lifelong.predictor))
        optimizer = snt.optimizers.Adam(self.config.novelty_learning_rate)
        norm = self.config.max_gradient_norm
        return [
            *super().objectives(),
            Objective("novelty", self.novelty_loss, variables, optimizer, max_gradient_norm=norm),
        ]

    def loss(self, batch: MaskedStep, seed: Tensor) -> Loss:
        """The squared errors of both networks against their transformed Retrace targets."""
        config, rows = self.config, time_first(batch)  # [R, B]
        q, target_q = self.unroll(rows)  # Each is a pair of [T + 1, B, A].
        steps, observation, arm = tree.map_structure(
            lambda x: x[config.burn_in :],
            (as_rollout(batch), rows.observation, self.previous_step(rows)["arm"]),
        )  # [T, B], and two of [T + 1, B]

        # Both networks value one target policy, which is greedy in the mixed values.
        mixed = losses.mask_illegal(self.mixed_values(q, arm), legal_actions(observation))
        greedy = tf.argmax(mixed, -1, tf.int32)  # [T + 1, B]
        # Its probabilities are 0 or 1, so the clipped importance ratio is too, for any behaviour.
        ratio = tf.cast(greedy[:-1] == tf.cast(steps.action, tf.int32), tf.float32)  # [T, B]
        discount_t = tf.gather(self.discounts, arm[:-1]) * steps.discount  # [T, B]

        def td_error(online: Tensor, target: Tensor, r_t: Tensor) -> Tensor:
            q_tm1 = signed_parabolic(losses.select(target[:-1], steps.action))  # [T, B]
            v_t = signed_parabolic(losses.select(target, greedy))[1:]  # [T, B]
            returns = losses.retrace(
                q_tm1, r_t, discount_t, v_t, continues(steps), ratio, config.trace_decay
            )
            return signed_hyperbolic(returns) - losses.select(online[:-1], steps.action)  # [T, B]

        intrinsic_reward = steps.extras["earned"]
        error_e = td_error(q[0], target_q[0], steps.reward)
        error_i = td_error(q[1], target_q[1], intrinsic_reward)
        squares = sum(0.5 * tf.square(tf.where(steps.mask, x, 0.0)) for x in (error_e, error_i))

        mixed_error = error_e + tf.gather(self.betas, arm[:-1]) * error_i
        priorities = losses.sequence_priority(mixed_error, steps.mask, config.max_error_weight)
        metrics = {"bonus": losses.masked_mean(intrinsic_reward, steps.mask)}
        return Loss(tf.reduce_mean(squares, axis=0), priorities, metrics)

    def novelty_loss(self, batch: MaskedStep, seed: Tensor) -> Loss:
        """The inverse dynamics loss of the embedding, plus the distillation error."""
        steps, features = self.novelty_steps(batch), self.embedding.features
        before, after = features(steps.observation), features(steps.next_observation)
        inverse = self.embedding.inverse_loss(before, tf.cast(steps.action, tf.int32), after)
        loss = tf.where(steps.mask, inverse + self.lifelong(steps.next_observation), 0.0)
        return Loss(tf.reduce_mean(tf.reshape(loss, [-1, batch.mask.shape[0]]), axis=0))  # [B]

    def novelty_steps(self, batch: MaskedStep) -> Rollout:
        """The steps that the novelty networks learn from, as one batch: [novelty_rows * B]."""
        rows = self.config.novelty_rows
        steps: Rollout = merge_time(tree.map_structure(lambda x: x[-rows:], as_rollout(batch)))
        return steps

    def updates(self) -> Sequence[Update]:
        """Also calls `update_moments` after every update."""
        return [*super().updates(), Update(self.update_moments)]

    def update_moments(self, batch: MaskedStep, seed: Tensor) -> None:
        """Updates the statistics by which the distillation networks whiten observations."""
        steps = self.novelty_steps(batch)
        self.lifelong.update_moments(steps.next_observation, steps.mask)
