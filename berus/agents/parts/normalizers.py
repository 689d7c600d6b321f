"""Parts that normalise observations and rewards by running statistics."""

import sonnet as snt
import tensorflow as tf
import tree

from berus import networks
from berus.agents.definition import Tensor
from berus.agents.experience import Rollout
from berus.agents.parts.part import Part
from berus.agents.parts.value_heads import EXTRINSIC, Rewards
from berus.config import Fraction, Positive, checked
from berus.losses import discounted_sums
from berus.readings import reading_of
from berus.types import NestedTensor

__all__ = ["ObservationNormalizer", "ReturnScale", "RewardNormalizer"]


class ObservationNormalizer(Part):
    """Standardises the observation by its running mean and variance, whatever its dtype.

    Images, booleans and one-hot fields are left to the encoder.

    Args:
        decay: Each rollout multiplies the weight of all earlier ones in the statistics by this.
        clip: The result is clipped at this many standard deviations.
    """

    def __init__(self, *, decay: float = 1.0, clip: float = 10.0) -> None:
        super().__init__()
        self._decay = checked("decay", decay, Fraction)
        self._clip = checked("clip", clip, Positive)

    def build(self, num_environments: int) -> None:
        self._moments = [
            networks.RunningMoments(leaf.shape, self._decay)
            if reading_of(leaf).standardize
            else None
            for leaf in tree.flatten(self.agent.spec.observations)
        ]

    def observation(self, observation: NestedTensor) -> NestedTensor:
        leaves = [
            leaf if moments is None else moments.standardize(leaf, clip=self._clip)
            for leaf, moments in zip(tree.flatten(observation), self._moments, strict=True)
        ]
        return tree.unflatten_as(observation, leaves)

    def finish(self, rollout: Rollout) -> None:
        # The statistics change only after the updates, so the learner sees what the actor saw.
        for leaf, moments in zip(tree.flatten(rollout.observation), self._moments, strict=True):
            if moments is not None:
                moments.update(leaf, rollout.mask)


class ReturnScale(snt.Module):
    """Divides rewards by the standard deviation of their running discounted sum.

    Args:
        count: The number of environments, each of which has a sum of its own.
        discount: The gamma of the sum.
        episodic: Whether the sum restarts with each episode.
        decay: Each rollout multiplies the weight of all earlier ones in the statistics by this.
    """

    def __init__(self, count: int, discount: float, episodic: bool, decay: float = 1.0) -> None:
        super().__init__()
        self._discount, self._episodic = discount, episodic
        self._sums = networks.PerEnvironment(count)
        self.moments = networks.RunningMoments(decay=decay)

    def __call__(self, reward: Tensor, rollout: Rollout, fresh: bool) -> Tensor:
        """Scales `reward`, [T, N]. If it is `fresh`, the statistics are first updated from it."""
        if fresh:
            self._update(reward, rollout)
        # While all sums are still equal the variance is 0, so the mean gives a lower bound.
        floor = tf.cast(0.01 * abs(self.moments.mean), tf.float32)
        return tf.math.divide_no_nan(reward, tf.maximum(self.moments.deviation(0), floor))

    def _update(self, reward: Tensor, rollout: Rollout) -> None:
        decays = tf.where(rollout.first & self._episodic, 0.0, self._discount)
        decays, terms = tf.where(rollout.mask, decays, 1.0), tf.where(rollout.mask, reward, 0.0)
        terms = tf.concat([terms[:1] + decays[:1] * self._sums.value, terms[1:]], axis=0)
        # `discounted_sums` adds later terms to each step. Reversing time adds the earlier ones.
        sums = discounted_sums(terms[::-1], decays[::-1])[::-1]
        self._sums.value.assign(sums[-1])
        self.moments.update(sums, rollout.mask)


class RewardNormalizer(Part):
    """Divides the environment's rewards by the standard deviation of the running return.

    Args:
        decay: Each rollout multiplies the weight of all earlier ones in the statistics by this.
        clip: The largest magnitude of a scaled reward.
    """

    def __init__(self, *, decay: float = 1.0, clip: float = 10.0) -> None:
        super().__init__()
        self._decay = checked("decay", decay, Fraction)
        self._clip = checked("clip", clip, Positive)

    def build(self, num_environments: int) -> None:
        self.scale = ReturnScale(num_environments, self.agent.config.discount, True, self._decay)

    def rewards(self, rollout: Rollout, rewards: Rewards, fresh: bool) -> Rewards:
        scaled = self.scale(rewards[EXTRINSIC], rollout, fresh)
        return {**rewards, EXTRINSIC: tf.clip_by_value(scaled, -self._clip, self._clip)}
