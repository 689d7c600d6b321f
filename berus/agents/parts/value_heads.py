"""Several reward streams, each with a value head and a discount of its own (Burda et al. 2019).

The agent's advantage estimator runs once for each stream, and the policy learns from the weighted
sum of the advantages. A stream may be non-episodic, as RND's intrinsic reward is.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import tensorflow as tf

from berus import losses
from berus.agents.definition import Tensor
from berus.agents.experience import Rollout
from berus.agents.sequences import continues
from berus.errors import UsageError

__all__ = ["EXTRINSIC", "Rewards", "ValueHead", "ValueHeads"]

EXTRINSIC = "extrinsic"
"""The name of the value head for the environment's reward. It is always the first."""

Rewards: TypeAlias = Mapping[str, Tensor]
"""The rewards, [T, N], of each value head, by its name. The environment's are "extrinsic"."""


class ValueHead(NamedTuple):
    """A reward stream with a value of its own."""

    name: str
    """Its key in `Rewards`."""
    discount: float
    """Its gamma."""
    weight: float = 1.0
    """The weight of its advantage in the sum."""
    episodic: bool = True
    """If False, its return runs on through the ends of episodes."""


class ValueHeads:
    """All the value heads of an agent, in the order of the network's values.

    Attributes:
        start_values: For each non-episodic head, the latest mean value of first observations.
    """

    def __init__(self, heads: Sequence[ValueHead]) -> None:
        names = [head.name for head in heads]
        if len(set(names)) < len(names):
            raise UsageError(f"The value heads need different names, but they are {names}.")
        self.heads = tuple(heads)
        self.start_values = tf.Variable(tf.zeros(len(heads)), trainable=False)

    def __len__(self) -> int:
        return len(self.heads)

    def estimate(
        self,
        estimator: Callable[..., tuple[Tensor, Tensor]],
        rollout: Rollout,
        rewards: Rewards,
        values: Tensor,
        next_values: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """The weighted sum of the heads' advantages, [T, N], and their targets, [T, N, H].

        Args:
            estimator: The agent's `estimate_advantages`, which is called once for each head.
            rollout: The steps.
            rewards: Their rewards.
            values: The values, [T, N, H], of their observations.
            next_values: The values of their next observations.
        """
        total, targets = 0.0, list[Tensor]()
        for index, head in enumerate(self.heads):
            v_tm1, v_t = values[..., index], next_values[..., index]
            if head.episodic:
                discount_t, continues_t = head.discount * rollout.discount, continues(rollout)
            else:
                discount_t = tf.fill(rollout.discount.shape, head.discount)
                continues_t = losses.next_row(rollout.mask)
                # An episode's last step bootstraps from the next episode's first observation.
                start_value = self._update_start_value(index, rollout, v_tm1)
                next_start = tf.where(continues_t, losses.next_row(v_tm1), start_value)
                v_t = tf.where(rollout.last, next_start, v_t)
            advantage, target = estimator(v_tm1, rewards[head.name], discount_t, v_t, continues_t)
            total += head.weight * advantage
            targets.append(target)
        return total, tf.stack(targets, axis=-1)

    def _update_start_value(self, index: int, rollout: Rollout, values: Tensor) -> Tensor:
        """Stands in for the next episode's first value, where the rollout ends before it."""
        starts, known = rollout.first & rollout.mask, self.start_values
        value = tf.where(tf.reduce_any(starts), losses.masked_mean(values, starts), known[index])
        known.assign(tf.where(tf.range(len(self)) == index, value, known))
        return value
