"""Exploration bonuses: intrinsic rewards for what is new to the agent."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any

import sonnet as snt
import tensorflow as tf

from berus import losses, networks
from berus.agents.definition import Loss, Noise, Objective, Situation, Tensor
from berus.agents.experience import Rollout
from berus.agents.exploration import SeededNoise
from berus.agents.parts.normalizers import ReturnScale
from berus.agents.parts.part import Part
from berus.agents.parts.value_heads import EXTRINSIC, Rewards, ValueHead
from berus.agents.sequences import over_time
from berus.config import Count, Fraction, Natural, NonNegative, Positive, checked
from berus.networks import DistillationNetwork, DynamicsNetwork
from berus.types import NestedTensor

__all__ = ["Bonus", "Distillation", "ForwardError"]


class Bonus(Part):
    """An intrinsic reward, divided by the standard deviation of its discounted sum.

    Subclass this and define `bonus`.

    Args:
        weight: The weight of its advantage, or of the bonus itself if it has no head of its own.
        discount: Its gamma.
        own_head: Whether it has a value head of its own. Otherwise it is added to the reward.
        episodic: With a head of its own, False lets its return run through the ends of episodes.
        name: The name of that head. Each bonus of an agent needs a different one.
    """

    def __init__(
        self,
        *,
        weight: float = 1.0,
        discount: float = 0.99,
        own_head: bool = True,
        episodic: bool = True,
        name: str = "intrinsic",
    ) -> None:
        super().__init__(name=name)
        self._weight = checked("weight", weight, NonNegative)
        self._discount = checked("discount", discount, Fraction)
        self._own_head, self._episodic = own_head, episodic

    @abc.abstractmethod
    def bonus(self, rollout: Rollout) -> Tensor:
        """The intrinsic reward of each step, [T, N], on any scale."""

    def value_heads(self) -> Sequence[ValueHead]:
        head = ValueHead(self.name, self._discount, self._weight, self._episodic)
        return [head] if self._own_head else []

    def build(self, num_environments: int) -> None:
        self._scale = ReturnScale(num_environments, self._discount, self._episodic)

    def rewards(self, rollout: Rollout, rewards: Rewards, fresh: bool) -> Rewards:
        bonus = self._scale(self.bonus(rollout), rollout, fresh)
        if self._own_head:
            return {**rewards, self.name: bonus}
        return {**rewards, EXTRINSIC: rewards[EXTRINSIC] + self._weight * bonus}


class Distillation(Bonus):
    """RND's bonus: the error in predicting a fixed random network's output (Burda et al. 2019).

    The return of this bonus ignores the ends of episodes. See `Bonus` for the other arguments.

    Args:
        feature_size: Width of that output.
        warm_up_steps: Random steps at the start of training. They initialise the normalisation of
            the networks' input, and neither the policy nor the predictor learns from them.
        keep_probability: Share of the steps that the predictor trains on.
        learning_rate: The predictor's step size. If the predictor learns much faster than the
            policy, the bonus fades before the policy has learned to seek it.
    """

    def __init__(
        self,
        *,
        feature_size: int = 64,
        weight: float = 1.0,
        discount: float = 0.99,
        warm_up_steps: int = 1_000,
        keep_probability: float = 1.0,
        learning_rate: float = 1e-4,
        name: str = "intrinsic",
    ) -> None:
        super().__init__(weight=weight, discount=discount, episodic=False, name=name)
        self._size = checked("feature_size", feature_size, Count)
        self._warm_up_steps = checked("warm_up_steps", warm_up_steps, Natural)
        self._keep_probability = checked("keep_probability", keep_probability, Fraction)
        self._learning_rate = checked("learning_rate", learning_rate, Positive)

    def build(self, num_environments: int) -> None:
        super().build(num_environments)
        spec = self.agent.spec.observations
        self.network = networks.build(DistillationNetwork(spec, self._size), spec)

    def explore(
        self, parameters: Tensor, extras: dict[str, NestedTensor], situation: Situation
    ) -> tuple[Tensor, dict[str, NestedTensor]]:
        """Acts at random during the warm-up. The extra "warm" is True for the steps after it."""
        if not self._warm_up_steps:
            return parameters, extras
        done = situation.steps >= self._warm_up_steps
        warm = tf.fill(parameters.shape[:1], done)
        if "warm" in extras:  # Another part has a warm-up too.
            warm &= extras["warm"]
        # Parameters that are all 0 give a uniform policy, or a standard normal one.
        return parameters * tf.cast(done, tf.float32), {**extras, "warm": warm}

    def loss_mask(self, rollout: Rollout) -> Tensor:
        """Leaves out the steps of the warm-up."""
        return rollout.mask & rollout.extras["warm"] if self._warm_up_steps else rollout.mask

    def bonus(self, rollout: Rollout) -> Tensor:
        return over_time(self.network, rollout.next_observation)

    def rewards(self, rollout: Rollout, rewards: Rewards, fresh: bool) -> Rewards:
        if fresh:
            self.network.update_moments(rollout.next_observation, rollout.mask)
        return super().rewards(rollout, rewards, fresh)

    def objectives(self) -> Sequence[Objective]:
        variables, rate = self.network.predictor.trainable_variables, self._learning_rate
        return [self.agent.make_objective("distillation", self.predictor_loss, variables, rate)]

    def predictor_loss(self, batch: Any, seed: Tensor) -> Loss:
        """The mean prediction error on a random `keep_probability` of the minibatch's steps."""
        mask = batch.rollout.mask
        kept = mask & (SeededNoise(seed).uniform(mask.shape) < self._keep_probability)
        return Loss(losses.masked_mean(self.bonus(batch.rollout), kept))


class ForwardError(Bonus):
    """ICM's bonus: a forward model's error in predicting the next features (Pathak et al. 2017).

    The features are trained only by an inverse model, which predicts the action between two
    observations. What the agent cannot influence is of no use for that, so it earns little bonus.
    See `Bonus` for the other arguments.

    Args:
        feature_size: Width of the features.
    """

    def __init__(
        self,
        *,
        feature_size: int = 64,
        weight: float = 1.0,
        discount: float = 0.99,
        own_head: bool = True,
        name: str = "intrinsic",
    ) -> None:
        super().__init__(weight=weight, discount=discount, own_head=own_head, name=name)
        self._size = checked("feature_size", feature_size, Count)

    def build(self, num_environments: int) -> None:
        super().build(num_environments)
        spec, network = self.agent.spec, DynamicsNetwork(self.agent.spec, self._size)
        sample = network.inverse.sample_spec
        self.network: snt.Module = networks.build(
            network, spec.observations, sample, spec.observations
        )

    def bonus(self, rollout: Rollout) -> Tensor:
        return self.model_errors(rollout)[0]

    def losses(self, rollout: Rollout, noise: Noise) -> Mapping[str, Tensor]:
        forward, inverse = (losses.masked_mean(x, rollout.mask) for x in self.model_errors(rollout))
        return {"forward_model": forward, "inverse_model": inverse}

    def model_errors(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """The losses of the forward and of the inverse model, both [T, N]."""
        step = rollout.observation, rollout.extras["sample"], rollout.next_observation
        return over_time(self.network, *step)  # type: ignore[no-any-return]
