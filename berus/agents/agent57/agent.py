"""r2d2 with a family of policies, from the greedy to the curious, and a bandit to choose."""

import dataclasses
from collections.abc import Sequence

import tensorflow as tf
import tree

from berus import losses, networks
from berus.agents.definition import Loss, Noise, Objective, Tensor, Update
from berus.agents.experience import Rollout
from berus.agents.policy import Policy, PolicyContext
from berus.agents.r2d2 import R2D2, Memory, R2D2Config
from berus.agents.runtime.trace import Trace, batched
from berus.agents.sequences import as_rollout, continues, merge_time
from berus.config import Count, Fraction, NonNegative, Positive
from berus.losses import mask_illegal, signed_hyperbolic, signed_parabolic
from berus.networks import DistillationNetwork, InverseNetwork, zero_batch
from berus.specs import EnvironmentSpec
from berus.types import MaskedStep, NestedSpec, NestedTensor

from .novelty import ArmBandit, Novelty, NoveltySettings, arm_discounts, arm_weights
from .policy import NoveltyPolicy


@dataclasses.dataclass(frozen=True, kw_only=True)
class Agent57Config(R2D2Config):
    discount: Fraction = 0.9999
    """Gamma of the first arm, which ignores the bonus."""
    lowest_discount: Fraction = 0.99
    """Gamma of the last arm, the most curious."""
    n_step: Count = 1
    """It has no effect here: Retrace sums as many rewards as the actions allow."""
    updates_per_step: Positive = 0.25
    arms: Count = 32
    """Policies in the family. Each has its own weight of the bonus, and its own gamma."""
    bonus_weight: NonNegative = 0.3
    """Beta of the last arm. With 0, no arm is curious."""
    trace_decay: Fraction = 0.95
    """Lambda of Retrace."""
    bandit_window: Count = 160
    """The latest episodes by whose returns an actor judges the arms."""
    bandit_epsilon: Fraction = 0.5
    """Chance that an episode gets a random arm."""
    bandit_optimism: NonNegative = 1.0
    """Weight of an arm's uncertainty, beside its mean return."""
    neighbours: Count = 10
    """The nearest observations of the episode that the bonus looks at."""
    kernel_width: Positive = 1e-4
    """The squared distance, as a share of the usual one, at which a neighbour counts half."""
    episodic_capacity: Count = 30_000
    """The latest observations of an episode that are remembered."""
    max_lifelong_factor: Positive = 5.0
    """The most that novelty over all episodes may multiply the bonus by."""
    embedding_size: Count = 32
    """Width of the networks that measure novelty."""
    novelty_learning_rate: Positive = 5e-4
    """Adam's step size for those networks."""
    novelty_rows: Count = 5
    """The rows at the end of each replayed sequence that they learn from."""


class Agent57(R2D2):
    """r2d2 with episodic and lifelong curiosity, and a bandit over policies (Badia et al. 2020)."""

    Config = Agent57Config
    _network_count = 2
    """The first values the environment's rewards, and the second the bonus."""

    def __init__(self, spec: EnvironmentSpec, config: Agent57Config) -> None:
        super().__init__(spec, config)
        self._weights = arm_weights(config.arms, config.bonus_weight)
        self._discounts = arm_discounts(config.arms, config.discount, config.lowest_discount)
        self.embedding = InverseNetwork(spec, config.embedding_size)
        features = self.embedding.features(zero_batch(spec.observations))
        self.embedding.inverse_loss(features, tf.zeros(1, tf.int32), features)
        lifelong = DistillationNetwork(spec.observations, config.embedding_size)
        self.lifelong = networks.build(lifelong, spec.observations)
        self._bandit = ArmBandit(
            config.arms, config.bandit_window, config.bandit_epsilon, config.bandit_optimism
        )
        self._novelty = Novelty(NoveltySettings(*map(vars(config).get, NoveltySettings._fields)))

    def initial_state(self, noise: Noise | None = None) -> Memory:
        """The policy sets the arm, and the bonus that the last step earned."""
        return {**super().initial_state(), "arm": tf.constant([0]), "bonus": tf.zeros(1)}

    def objectives(self) -> Sequence[Objective]:
        trained, rate = (self.embedding, self.lifelong.predictor), self.config.novelty_learning_rate
        return [
            *super().objectives(),
            self._objective("novelty", self._novelty_loss, trained, rate),
        ]

    def updates(self) -> Sequence[Update]:
        return [*super().updates(), Update(self._update_moments)]

    def _loss(self, batch: MaskedStep, seed: Tensor) -> Loss:
        steps, q, target_q, memory, legal = self._unroll(batch)
        # Both networks value one policy: that which is greedy for their mixture.
        greedy = tf.argmax(mask_illegal(self._preferences(q, memory), legal), -1, tf.int32)
        # Its probability is 0 or 1, so the ratio to any behaviour is 0, or is cut at 1.
        ratio = tf.cast(greedy[:-1] == tf.cast(steps.action, tf.int32), tf.float32)
        arm = memory["arm"][:-1]
        discount = tf.gather(self._discounts, arm) * steps.discount

        def error(online: Tensor, target: Tensor, reward: Tensor) -> Tensor:
            q_tm1 = signed_parabolic(losses.select(target[:-1], steps.action))
            outcome = (
                reward,
                discount,
                signed_parabolic(losses.select(target, greedy))[1:],
                continues(steps),
            )
            returns = losses.retrace(q_tm1, *outcome, ratio, self.config.trace_decay)
            return signed_hyperbolic(returns) - losses.select(online[:-1], steps.action)  # [T, B]

        extrinsic, intrinsic = map(error, q, target_q, (steps.reward, steps.extras["earned"]))
        mixed = extrinsic + tf.gather(self._weights, arm) * intrinsic
        loss = self._summed([extrinsic, intrinsic], mixed, steps.mask)
        return loss._replace(
            metrics={"bonus": losses.masked_mean(steps.extras["earned"], steps.mask)}
        )

    def _novelty_loss(self, batch: MaskedStep, seed: Tensor) -> Loss:
        steps, features = self._latest(batch), self.embedding.features
        before, after = features(steps.observation), features(steps.next_observation)
        inverse = self.embedding.inverse_loss(before, tf.cast(steps.action, tf.int32), after)
        both = tf.where(steps.mask, inverse + self.lifelong(steps.next_observation), 0.0)
        return Loss(tf.reduce_mean(tf.reshape(both, [-1, batch.mask.shape[0]]), axis=0))

    def _update_moments(self, batch: MaskedStep, seed: Tensor) -> None:
        steps = self._latest(batch)
        self.lifelong.update_moments(steps.next_observation, steps.mask)

    def _latest(self, batch: MaskedStep) -> Rollout:
        rows = self.config.novelty_rows
        return merge_time(tree.map_structure(lambda x: x[-rows:], as_rollout(batch)))  # type: ignore[no-any-return]

    def _preferences(self, q: Sequence[Tensor], memory: Memory) -> Tensor:
        weight = tf.gather(self._weights, memory["arm"])[..., None]
        return signed_hyperbolic(signed_parabolic(q[0]) + weight * signed_parabolic(q[1]))

    def _context(self, memory: Memory) -> Tensor:
        arm = tf.one_hot(memory["arm"], self.config.arms)
        return tf.concat(
            [super()._context(memory), signed_hyperbolic(memory["bonus"])[..., None], arm], -1
        )

    def _left_behind(self, rows: MaskedStep) -> Memory:
        own = {"arm": rows.extras["arm"], "bonus": rows.extras["earned"]}
        return super()._left_behind(rows) | own

    def _extras_spec(self) -> NestedSpec:
        spec = super()._extras_spec()
        return spec | {"earned": spec["bonus"]}

    def make_policy(self, context: PolicyContext) -> Policy:
        def measure(observation: NestedTensor, noise: Noise) -> tuple[Tensor, Tensor]:
            return self.embedding.features(observation), self.lifelong(observation)

        one = batched(self.spec.observations, 1)
        traces = *NoveltyPolicy.trace(self, context), Trace.of(measure, one)
        return NoveltyPolicy(
            *traces, self._bandit, self._novelty, context.rng, evaluation=context.evaluation
        )
