"""Parts that reward an agent for what is new to it."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any

import sonnet as snt
import tensorflow as tf

from berus import losses, networks
from berus.agents.definition import Loss, Noise, Objective, Tensor
from berus.agents.experience import Rollout
from berus.agents.exploration import SeededNoise
from berus.agents.part import EXTRINSIC, Part, Rewards, ValueHead
from berus.agents.parts.normalizers import ReturnScale
from berus.agents.sequences import over_time
from berus.config import Count, Fraction, Natural, NonNegative, Positive, checked
from berus.networks import DistillationNetwork, DynamicsNetwork


class Bonus(Part):
    """A reward of the agent's own, divided by the deviation of its discounted sum.

    Subclass this and define `bonus`.

    Args:
        weight: Its share in the advantage, or in the reward if it has no head of its own.
        discount: Its gamma.
        own_head: Whether it has a value of its own, under `name`. Otherwise it joins the reward.
        episodic: With a head of its own, False lets its return run through the ends of episodes.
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
        """[T, N], on any scale."""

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
    """Random network distillation: the error in predicting a fixed random function of what is seen.

    The return of this bonus ignores the ends of episodes. See `Bonus` for the other arguments.

    Args:
        warm_up_steps: Random steps that only gather the statistics which whiten its input.
        keep_probability: Share of the steps that the predictor trains on.
        learning_rate: The predictor's. If it outruns the policy, nothing is new for long enough.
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
        self.warm_up_steps = checked("warm_up_steps", warm_up_steps, Natural)
        self._keep_probability = checked("keep_probability", keep_probability, Fraction)
        self._learning_rate = checked("learning_rate", learning_rate, Positive)

    def build(self, num_environments: int) -> None:
        super().build(num_environments)
        spec = self.agent.spec.observations
        self.network = networks.build(DistillationNetwork(spec, self._size), spec)

    def bonus(self, rollout: Rollout) -> Tensor:
        return over_time(self.network, rollout.next_observation)

    def rewards(self, rollout: Rollout, rewards: Rewards, fresh: bool) -> Rewards:
        if fresh:
            self.network.update_moments(rollout.next_observation, rollout.mask)
        return super().rewards(rollout, rewards, fresh)

    def objectives(self) -> Sequence[Objective]:
        variables = self.network.predictor.trainable_variables
        return [self.agent.objective("distillation", self._loss, variables, self._learning_rate)]

    def _loss(self, batch: Any, seed: Tensor) -> Loss:
        mask = batch.rollout.mask
        kept = mask & (SeededNoise(seed).uniform(mask.shape) < self._keep_probability)
        return Loss(losses.masked_mean(self.bonus(batch.rollout), kept))


class ForwardError(Bonus):
    """ICM: the error in predicting the next features, which are trained only to tell the action.

    What the agent cannot influence does not help to tell its action, so it earns little. See
    `Bonus` for the other arguments.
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
        return self._errors(rollout)[0]

    def losses(self, rollout: Rollout, noise: Noise) -> Mapping[str, Tensor]:
        forward, inverse = (losses.masked_mean(x, rollout.mask) for x in self._errors(rollout))
        return {"forward_model": forward, "inverse_model": inverse}

    def _errors(self, rollout: Rollout) -> tuple[tf.Tensor, tf.Tensor]:
        step = rollout.observation, rollout.extras["sample"], rollout.next_observation
        return over_time(self.network, *step)  # type: ignore[no-any-return]
