"""The interface between an actor-critic agent and the parts that are attached to it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import sonnet as snt

from berus.agents.definition import Loss, Noise, Objective, Situation, Tensor
from berus.agents.experience import Rollout, SideTable
from berus.agents.parts.value_heads import Rewards, ValueHead
from berus.networks import PolicyValueNetwork, PolicyValueOutputs
from berus.specs import EnvironmentSpec
from berus.types import NestedSpec, NestedTensor

__all__ = ["ActorCriticLike", "Part"]


class ActorCriticLike(Protocol):
    """What a part may use of its agent. `berus.agents.ActorCritic` documents each member."""

    spec: EnvironmentSpec
    config: Any
    network: PolicyValueNetwork

    def extras_spec(self) -> NestedSpec: ...

    def preprocess_observation(self, observation: NestedTensor) -> NestedTensor: ...

    def rewards(self, rollout: Rollout) -> Rewards: ...

    def unroll(self, rollout: Rollout) -> PolicyValueOutputs: ...

    def bootstrap(self, rollout: Rollout, outputs: PolicyValueOutputs) -> tuple[Tensor, Tensor]: ...

    def estimate(
        self, rollout: Rollout, rewards: Rewards, outputs: PolicyValueOutputs
    ) -> tuple[Tensor, Tensor]: ...

    def add_value_and_entropy_terms(
        self, policy_loss: Tensor, outputs: PolicyValueOutputs, targets: Tensor, mask: Tensor
    ) -> Loss: ...

    def make_objective(
        self, name: str, loss: Callable[..., Loss], variables: Sequence[Any], learning_rate: float
    ) -> Objective: ...


class Part(snt.Module):
    """An addition to `A2C` or `PPO`, which their `make_parts` attaches.

    Every method does nothing by default, so override those that you need. A part's variables are
    checkpointed with the agent's. They are trained on the agent's loss, except those that one of
    the part's own `objectives` trains.
    """

    agent: ActorCriticLike
    """The agent, which sets this before it calls any method."""

    def value_heads(self) -> Sequence[ValueHead]:
        """The value heads that it adds. Its `rewards` must give a reward for each."""
        return ()

    def build(self, num_environments: int) -> None:
        """Creates the variables that it does not have yet. The agent's network exists by now."""

    def tables(self) -> Mapping[str, SideTable]:
        """The replay tables that it needs. Parts that give the same name share a table.

        A batch from each is in `rollout.replayed`, under that name.
        """
        return {}

    def observation(self, observation: NestedTensor) -> NestedTensor:
        """Changes a batch of observations on its way into the agent's network."""
        return observation

    def explore(
        self, parameters: Tensor, extras: dict[str, NestedTensor], situation: Situation
    ) -> tuple[Tensor, dict[str, NestedTensor]]:
        """In training, changes the acting policy's parameters and the extras that are stored.

        The agent's loss assumes that its own policy acted, so have `loss_mask` leave out the steps
        that this changes.
        """
        return parameters, extras

    def loss_mask(self, rollout: Rollout) -> Tensor:
        """[T, N]: the steps of a new rollout that the updates on it may learn from."""
        return rollout.mask

    def rewards(self, rollout: Rollout, rewards: Rewards, fresh: bool) -> Rewards:
        """Changes or adds rewards.

        Args:
            rollout: The steps, which may be replayed or imagined ones.
            rewards: Their rewards, as the parts before this one left them.
            fresh: True once for each rollout from the environments. Update statistics only then.
        """
        return rewards

    def losses(self, rollout: Rollout, noise: Noise) -> Mapping[str, Tensor]:
        """Scalars to add to the agent's loss on a minibatch. They are logged by these names."""
        return {}

    def objectives(self) -> Sequence[Objective]:
        """Optimiser steps of its own, after each of the agent's. Their batch has a `rollout`."""
        return ()

    def finish(self, rollout: Rollout) -> None:
        """Called after all the updates on a rollout."""
