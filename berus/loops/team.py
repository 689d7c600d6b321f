"""An actor for several agents, made of actors for one."""

from collections.abc import Mapping, Sequence
from typing import Any

import dm_env
import numpy as np
import tree

from berus.config import Count, checked
from berus.core import Actor
from berus.errors import UsageError
from berus.loops.vector_actor import SingleEnvironmentAdapter, VectorActor
from berus.multi_agent import AgentID, Turns, acts, check_agents
from berus.specs import MultiAgentSpec
from berus.types import NestedArray

_FIRST, _LAST = dm_env.StepType.FIRST, dm_env.StepType.LAST


class Team(Actor, VectorActor):
    """Shows each agent's actor its own turns as ordinary episodes, and joins their actions.

    An actor's episode starts when its agent first acts, and ends when that agent leaves. A
    timestep has all the reward since the agent's last action.

    Args:
        spec: what `make_multi_agent_spec` gives.
        actors: one for each agent. Agents that have the same `VectorActor` share it.
        num_environments: above 1, the team is for a `VectorLoop` over that many.

    A `VectorActor` has an environment of its own for each of its agents in each real one. Its
    `select_actions` gets None in the places that do not act now.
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
        self._groups = [(_in_lanes(actors[own[0]], own, count), own) for own in groups.values()]
        self._seats = {
            agent: (actor, len(own), place)
            for actor, own in self._groups
            for place, agent in enumerate(own)
        }
        self._idle = tree.map_structure(lambda leaf: leaf.generate_value(), spec.joint.actions)
        self._turns = [Turns() for _ in range(count)]
        self._unanswered: list[dict[AgentID, NestedArray]] = [{} for _ in range(count)]
        """Each agent's latest action, until it has seen the outcome."""

    def select_actions(self, observations: Sequence[NestedArray]) -> Sequence[NestedArray]:
        """An agent that does not act now gets a placeholder, so that the dict fits the spec."""
        joint = [dict(self._idle) for _ in observations]
        for actor, agents in self._groups:
            lanes = [(index, agent) for index in range(len(joint)) for agent in agents]
            views = [observations[index][agent] for index, agent in lanes]
            views = [view if acts(view) else None for view in views]
            if any(views):
                for lane, view, action in zip(
                    lanes, views, actor.select_actions(views), strict=True
                ):
                    if view is not None:
                        joint[lane[0]][lane[1]] = self._unanswered[lane[0]][lane[1]] = action
        return joint

    def observe_first_in(self, index: int, timestep: dm_env.TimeStep) -> None:
        self._turns[index], self._unanswered[index] = Turns(), {}
        self._pass_on(index, timestep)

    def observe_in(self, index: int, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        self._pass_on(index, next_timestep)

    def select_action(self, observation: NestedArray) -> NestedArray:
        return self.select_actions((observation,))[0]

    def observe_first(self, timestep: dm_env.TimeStep) -> None:
        self.observe_first_in(0, timestep)

    def observe(self, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        self.observe_in(0, action, next_timestep)

    def update(self, wait: bool = False) -> None:
        for actor, _ in self._groups:
            actor.update()

    def close(self) -> None:
        """Closes the actors that can be closed."""
        for _, agents in self._groups:
            getattr(self.actors[agents[0]], "close", lambda: None)()

    def __enter__(self) -> "Team":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _pass_on(self, index: int, timestep: dm_env.TimeStep) -> None:
        own = self._turns[index].split(timestep)
        for agent in sorted(own):
            (actor, width, place), step = self._seats[agent], own[agent]
            if step.step_type == _FIRST:
                actor.observe_first_in(index * width + place, step)
                continue
            if step.step_type == _LAST:
                # After a time limit a network must value this observation as it does the others.
                terminal = np.bool_(not np.any(step.discount))
                step = step._replace(observation=step.observation._replace(terminal=terminal))
            actor.observe_in(index * width + place, self._unanswered[index].pop(agent), step)


def _in_lanes(actor: Any, agents: Sequence[AgentID], count: int) -> Any:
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
