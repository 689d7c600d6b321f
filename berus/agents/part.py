"""What can be attached to an actor-critic agent."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import sonnet as snt

from berus.agents.definition import Noise, Objective, Tensor
from berus.agents.experience import Rollout, SideTable
from berus.types import NestedTensor

if TYPE_CHECKING:
    from berus.agents.actor_critic import ActorCritic

EXTRINSIC = "extrinsic"

Rewards: TypeAlias = Mapping[str, Tensor]
"""[T, N] for each value head, by its name. The environment's are under "extrinsic"."""


class ValueHead(NamedTuple):
    """A stream of rewards with a value of its own."""

    name: str
    discount: float
    weight: float = 1.0
    """Its share in the advantage."""
    episodic: bool = True
    """If False, its return runs on through the ends of episodes."""


class Part(snt.Module):
    """Override any of these. A part's variables are checkpointed, and trained with the agent's."""

    agent: "ActorCritic"
    """Set before `build`."""
    warm_up_steps = 0
    """Steps at the start of training in which the agent acts at random and learns no policy."""

    def value_heads(self) -> Sequence[ValueHead]:
        """The heads that it adds. Its `rewards` must feed them."""
        return ()

    def build(self, num_environments: int) -> None:
        """Creates its variables, at the latest. The agent's network exists by now."""

    def tables(self) -> Mapping[str, SideTable]:
        """The replay that it needs. Parts that give the same name share a table."""
        return {}

    def observation(self, observation: NestedTensor) -> NestedTensor:
        """Changes a batch of observations on its way into the agent's network."""
        return observation

    def rewards(self, rollout: Rollout, rewards: Rewards, fresh: bool) -> Rewards:
        """Changes or adds rewards. `fresh` is True once per real rollout, for statistics."""
        return rewards

    def losses(self, rollout: Rollout, noise: Noise) -> Mapping[str, Tensor]:
        """Scalars to add to the agent's loss on a minibatch. They are logged by these names."""
        return {}

    def objectives(self) -> Sequence[Objective]:
        """Steps of its own after each of the agent's. Their batch has the field `rollout`."""
        return ()

    def finish(self, rollout: Rollout) -> None:
        """Called after all the updates on a rollout."""
