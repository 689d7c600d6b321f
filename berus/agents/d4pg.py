"""Distributed distributional DDPG (Barth-Maron et al. 2018).

The critic gives the probability of each of a row of returns, called atoms. It learns by the cross
entropy against the n-step target, projected onto those atoms. The policy follows the gradient of
the mean. Run it with `--actors` for the paper's many actors.

Unlike in the paper, the networks are small, the target networks move a little at each update, and
replay is uniform unless `priority_exponent` is set. The atoms' range follows from the rewards seen,
unless it is given. As in `ddpg`, a small cost keeps the policy's tanh from saturating.

In shapes, B is the batch size, K the number of atoms, and D the size of an action, which is flat
and within [-1, 1].
"""

import dataclasses

import numpy as np
import sonnet as snt
import tensorflow as tf

from berus import losses, networks
from berus.agents.ddpg import DDPG, DDPGConfig
from berus.agents.definition import Loss, Tensor
from berus.config import Count, NonNegative
from berus.errors import UsageError
from berus.specs import EnvironmentSpec
from berus.types import Transition

__all__ = ["D4PG", "D4PGConfig"]

_LEAST_RANGE = 1e-20
_POLICY_RANGE = 100.0
"""The policy's loss counts the atoms' range as this, so `saturation_cost` has no units."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class D4PGConfig(DDPGConfig):
    """The options of `D4PG`."""

    n_step: Count = 5
    noise_scale: NonNegative = 0.3
    num_atoms: Count = 51
    """Evenly spaced returns, to each of which the critic gives a probability."""
    vmin: float | None = None
    """The lowest atom; by default, the lowest return that the rewards so far allow."""
    vmax: float | None = None
    """The highest atom, likewise."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_atoms < 2:
            raise UsageError(f"num_atoms is {self.num_atoms}, but it must be at least 2.")
        if (self.vmin is None) != (self.vmax is None):
            raise UsageError("Give both vmin and vmax, or neither.")
        if self.vmin is None or self.vmax is None:
            if self.discount == 1:
                raise UsageError("With a discount of 1, returns have no bound. Give vmin and vmax.")
        elif self.vmin >= self.vmax:
            raise UsageError(f"vmin is {self.vmin}, but it must be below vmax, {self.vmax}.")


class D4PG(DDPG):
    """ddpg with a categorical critic, for one actor or many (Barth-Maron et al. 2018).

    Attributes:
        bounds: The lowest and the highest atom, unless the options give them.
    """

    Config = D4PGConfig
    config: D4PGConfig

    def __init__(self, spec: EnvironmentSpec, config: D4PGConfig) -> None:
        super().__init__(spec, config)
        self.bounds = tf.Variable([0.0, _LEAST_RANGE], trainable=False)

    def make_critics(self, count: int) -> snt.Module:
        """A new critic, from observations and actions, [B, D], to logits, [count, B, K]."""
        config = self.config
        return networks.Critics(
            self.spec.observations, count, config.hidden_sizes, config.num_atoms
        )

    def support(self) -> Tensor:
        """The atoms, [K]."""
        config = self.config
        low, high = tf.unstack(self.bounds if config.vmin is None else [config.vmin, config.vmax])
        return low + (high - low) * np.linspace(0, 1, config.num_atoms, dtype=np.float32)

    def widen_support(self, r_t: Tensor, discount_t: Tensor) -> None:
        """Takes in the return of each item if it recurred for ever. No target then lies outside."""
        returns = tf.concat([self.bounds, r_t / (1 - discount_t)], axis=0)
        self.bounds.assign(tf.stack([tf.reduce_min(returns), tf.reduce_max(returns)]))

    def critic_loss(self, batch: Transition, seed: Tensor) -> Loss:
        """The cross entropy of `Z(s, a)` against `r + gamma * Z_target(s', pi_target(s'))`."""
        r_t, discount_t = batch.reward, self.config.discount * batch.discount  # [B]
        if self.config.vmin is None:
            self.widen_support(r_t, discount_t)
        atoms = self.support()  # [K]
        a_t = tf.tanh(self.target_policy(batch.next_observation))  # [B, D]
        p_t = tf.nn.softmax(self.target_critic(batch.next_observation, a_t)[0])  # [B, K]
        returns = r_t[:, None] + discount_t[:, None] * atoms  # [B, K]
        target = tf.stop_gradient(losses.categorical_projection(returns, p_t, atoms))  # [B, K]
        logits = self.critic(batch.observation, self.box.unit(batch.action))[0]  # [B, K]
        loss = -tf.reduce_sum(target * tf.nn.log_softmax(logits), axis=1)  # [B]
        return Loss(loss, priorities=loss)

    def policy_loss(self, batch: Transition, seed: Tensor) -> Loss:
        """Minus the mean of `Z(s, pi(s))`, plus the cost of saturating the tanh."""
        pre_tanh = self.policy(batch.observation)  # [B, D]
        p = tf.nn.softmax(self.critic(batch.observation, tf.tanh(pre_tanh))[0])  # [B, K]
        atoms = np.linspace(0, _POLICY_RANGE, self.config.num_atoms, dtype=np.float32)
        saturation = tf.reduce_mean(tf.square(pre_tanh), axis=1)  # [B]
        return Loss(self.config.saturation_cost * saturation - tf.reduce_sum(p * atoms, axis=1))
