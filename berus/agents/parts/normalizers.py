"""Parts that bring observations and rewards to a common scale."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import sonnet as snt
import tensorflow as tf
import tree

from berus import networks
from berus.agents.definition import Tensor
from berus.agents.experience import Rollout
from berus.agents.part import EXTRINSIC, Part, Rewards
from berus.config import Fraction, Positive, checked
from berus.losses import discounted_sums
from berus.types import NestedTensor


class ObservationNormalizer(Part):
    """Whitens each float of the observation, and cuts it at `clip` deviations.

    With a `decay` below 1, each rollout multiplies the weight of all earlier ones by it.
    """

    def __init__(self, *, decay: float = 1.0, clip: float = 10.0) -> None:
        super().__init__()
        self._decay = checked("decay", decay, Fraction)
        self._clip = checked("clip", clip, Positive)

    def build(self, num_environments: int) -> None:
        self._moments = [
            networks.RunningMoments(leaf.shape, self._decay)
            if np.dtype(leaf.dtype).kind == "f"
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
        # Not sooner, so that the learner sees a rollout as the actor saw it.
        for leaf, moments in zip(tree.flatten(rollout.observation), self._moments, strict=True):
            if moments is not None:
                moments.update(leaf, rollout.mask)


class ReturnScale(snt.Module):
    """Divides rewards by the deviation of their discounted sum so far."""

    def __init__(self, count: int, discount: float, episodic: bool, decay: float = 1.0) -> None:
        super().__init__()
        self._discount, self._episodic = discount, episodic
        self._sums = networks.PerEnvironment(count)
        self.moments = networks.RunningMoments(decay=decay)

    def __call__(self, reward: Tensor, rollout: Rollout, fresh: bool) -> Tensor:
        if fresh:
            self._take_in(reward, rollout)
        # The mean's share keeps the scale sensible while all sums are still equal.
        floor = tf.cast(0.01 * abs(self.moments.mean), tf.float32)
        return tf.math.divide_no_nan(reward, tf.maximum(self.moments.deviation(0), floor))

    def _take_in(self, reward: Tensor, rollout: Rollout) -> None:
        decays = tf.where(rollout.first & self._episodic, 0.0, self._discount)
        decays, terms = tf.where(rollout.mask, decays, 1.0), tf.where(rollout.mask, reward, 0.0)
        terms = tf.concat([terms[:1] + decays[:1] * self._sums.value, terms[1:]], axis=0)
        sums = discounted_sums(terms[::-1], decays[::-1])[::-1]
        self._sums.value.assign(sums[-1])
        self.moments.update(sums, rollout.mask)


class RewardNormalizer(Part):
    """Divides the environment's rewards by the deviation of the running return, and clips them.

    With a `decay` below 1, each rollout multiplies the weight of all earlier ones by it.
    """

    def __init__(self, *, decay: float = 1.0, clip: float = 10.0) -> None:
        super().__init__()
        self._decay = checked("decay", decay, Fraction)
        self._clip = checked("clip", clip, Positive)

    def build(self, num_environments: int) -> None:
        self.scale = ReturnScale(num_environments, self.agent.config.discount, True, self._decay)

    def rewards(self, rollout: Rollout, rewards: Rewards, fresh: bool) -> Mapping[str, Any]:
        scaled = self.scale(rewards[EXTRINSIC], rollout, fresh)
        return {**rewards, EXTRINSIC: tf.clip_by_value(scaled, -self._clip, self._clip)}
