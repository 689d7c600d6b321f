"""An actor for several agents, made of actors for one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dm_env
import numpy as np
import tree

from berus.config import Count, checked
from berus.core import Actor, Saveable
from berus.errors import UsageError
from berus.loops.vector_actor import SingleEnvironmentAdapter, VectorActor
from berus.multi_agent import AgentID, Turns, acts, check_agents
from berus.specs import MultiAgentSpec
from berus.types import NestedArray

_FIRST, _LAST = dm_env.StepType.FIRST, dm_env.StepType.LAST


class Team(Actor, VectorActor, Saveable[dict[str, Any]]):
    """Shows each agent's actor its own turns as ordinary episodes, and joins their actions.

    An actor's episode starts when its agent first acts, and ends when that agent leaves. A
    timestep has all the reward since the agent's last action.

    Args:
        spec: what `make_multi_agent_spec` gives.
        actors: one for each agent. Agents that have the same `VectorActor` share it.
        num_environments: above 1, the team is for a `VectorLoop` over that many.

    A `VectorActor` has an environment of its own for each of its agents in each real one. Its
    `select_actions` gets None for those whose agent does not act now.
    """

    def __init__(
        self, spec: MultiAgentSpec, actors: Mapping[AgentID, Any], num_environments: int = 1
    ) -> None:
        try:
            check_agents("dict of actors", actors, spec.agents, spec.agents)
        except ValueError as error:
            raise UsageError(str(error)) from None
        count = checked("num_environments", num_environments, Count)
        self.actors = {agent: actors[agent] for agent in sorted(spec.agents)}
        groups: dict[int, list[AgentID]] = {}
        for agent, actor in self.actors.items():
            groups.setdefault(id(actor), []).append(agent)
        self._groups = [
            (_as_vector_actor(actors[own[0]], own, count), own) for own in groups.values()
        ]
        self._slots = {
            agent: (actor, len(own), offset)
            for actor, own in self._groups
            for offset, agent in enumerate(own)
        }
        """Each agent's actor, the number of agents that share it, and its position among them."""
        self._placeholders = tree.map_structure(
            lambda leaf: leaf.generate_value(), spec.joint.actions
        )
        self._turns = [Turns() for _ in range(count)]
        self._pending_actions: list[dict[AgentID, NestedArray]] = [{} for _ in range(count)]
        """Each agent's latest action, until it has seen the outcome."""

    def select_actions(self, observations: Sequence[NestedArray]) -> Sequence[NestedArray]:
        """An agent that does not act now gets a placeholder, so that the dict fits the spec."""
        joint = [dict(self._placeholders) for _ in observations]
        for actor, agents in self._groups:
            slots = [(index, agent) for index in range(len(joint)) for agent in agents]
            views = [observations[index][agent] for index, agent in slots]
            views = [view if acts(view) else None for view in views]
            if any(views):
                actions = actor.select_actions(views)
                for (index, agent), view, action in zip(slots, views, actions, strict=True):
                    if view is not None:
                        joint[index][agent] = self._pending_actions[index][agent] = action
        return joint

    def observe_first_in(self, index: int, timestep: dm_env.TimeStep) -> None:
        self._turns[index], self._pending_actions[index] = Turns(), {}
        self._dispatch(index, timestep)

    def observe_in(self, index: int, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        self._dispatch(index, next_timestep)

    def select_action(self, observation: NestedArray) -> NestedArray:
        return self.select_actions((observation,))[0]

    def observe_first(self, timestep: dm_env.TimeStep) -> None:
        self.observe_first_in(0, timestep)

    def observe(self, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        self.observe_in(0, action, next_timestep)

    def update(self, wait: bool = False) -> None:
        for actor, _ in self._groups:
            actor.update()

    def save(self) -> dict[str, Any]:
        """The state of each actor that has `save` and `restore`. A shared one is saved once."""
        return self._state(lambda actor: actor.save())

    def checkpoint_state(self) -> dict[str, Any]:
        """As `save`, but with the `checkpoint_state` of each actor that is a `Saveable`."""
        return self._state(
            lambda actor: actor.checkpoint_state() if isinstance(actor, Saveable) else actor.save()
        )

    def restore(self, state: Mapping[str, Any]) -> None:
        """Gives each actor its part of a state, which this team or one made alike saved.

        An actor that has no part in it stays as it is. Start new episodes afterwards.
        """
        if not isinstance(state, Mapping) or "members" not in state:
            raise UsageError("This is not a state that a team saved.")
        groups = [agents for _, agents in self._groups]
        for agents in (member["agents"] for member in state["members"]):
            if agents not in groups or not hasattr(self.actors[agents[0]], "restore"):
                raise UsageError(
                    f"The state has one actor for the agents {agents}, but this team has no such "
                    "actor with a restore(state)."
                )
        for member in state["members"]:
            self.actors[member["agents"][0]].restore(member["state"])

    def close(self) -> None:
        """Closes the actors that can be closed."""
        for _, agents in self._groups:
            getattr(self.actors[agents[0]], "close", lambda: None)()

    def __enter__(self) -> "Team":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _state(self, state_of: Callable[[Any], Any]) -> dict[str, Any]:
        members = []
        for _, agents in self._groups:
            actor = self.actors[agents[0]]
            is_saveable = hasattr(actor, "save") and hasattr(actor, "restore")
            if is_saveable and (state := state_of(actor)) is not None:
                members.append({"agents": list(agents), "state": state})
        return {"members": members}

    def _dispatch(self, index: int, timestep: dm_env.TimeStep) -> None:
        """Shows each agent's part of a joint timestep to its actor."""
        own = self._turns[index].split(timestep)
        for agent in sorted(own):
            (actor, width, offset), step = self._slots[agent], own[agent]
            if step.step_type == _FIRST:
                actor.observe_first_in(index * width + offset, step)
                continue
            if step.step_type == _LAST:
                # After a time limit a network must value this observation as it does the others.
                terminal = np.bool_(not np.any(step.discount))
                step = step._replace(observation=step.observation._replace(terminal=terminal))
            actor.observe_in(index * width + offset, self._pending_actions[index].pop(agent), step)


def _as_vector_actor(actor: Any, agents: Sequence[AgentID], count: int) -> Any:
    if hasattr(actor, "select_actions"):
        return actor
    if not hasattr(actor, "observe_first"):
        raise UsageError(f"The actor of {agents[0]!r} is a {type(actor).__name__}, not an actor.")
    if len(agents) * count > 1:
        raise UsageError(
            f"The {type(actor).__name__} of {agents[0]!r} follows one episode at a time, but it "
            f"would get {len(agents) * count}. Give each agent an actor of its own in one "
            "environment, or use a berus.loops.VectorActor."
        )
    return SingleEnvironmentAdapter(actor)
