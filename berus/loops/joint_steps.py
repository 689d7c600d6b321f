"""Feeds an adder the joint steps of an environment that has several agents."""

import collections
import dataclasses
from collections.abc import Mapping
from typing import Any

import dm_env
import numpy as np
import tree

from berus.adders import Adder
from berus.multi_agent import AgentID, Turns
from berus.specs import MultiAgentSpec
from berus.types import NestedArray
from berus.wrappers.leaves import snapshot


class ParallelFeed:
    """An observer that gives an adder each timestep as it is, with the environment's extras."""

    def __init__(self, adder: Adder) -> None:
        self._adder: Any = adder
        self._takes_next_extras = bool(getattr(adder, "use_next_extras", False))

    def observe_first(self, env: dm_env.Environment, timestep: dm_env.TimeStep) -> None:
        self._begin(timestep, _extras(env))

    def observe(self, env: dm_env.Environment, timestep: dm_env.TimeStep, action: Any) -> None:
        self._add(action, timestep, _extras(env))

    def get_metrics(self) -> Mapping[str, Any]:
        return {}

    def _begin(self, timestep: dm_env.TimeStep, extras: NestedArray) -> None:
        self._adder.reset()
        self._adder.add_first(timestep, *[extras] * self._takes_next_extras)
        self._earlier_extras = extras

    def _add(self, action: Any, timestep: dm_env.TimeStep, extras: NestedArray) -> None:
        self._adder.add(
            action, timestep, extras if self._takes_next_extras else self._earlier_extras
        )
        self._earlier_extras = extras


@dataclasses.dataclass
class _Turn:
    timestep: dm_env.TimeStep
    extras: NestedArray
    time: int
    action: NestedArray = None


class TurnFeed(ParallelFeed):
    """An observer that gives an adder the turns of a turn-based game as joint steps.

    Joint step k holds every agent's k-th turn, and is added once all those turns are over. An agent
    that joins late starts with the next joint step. A joint timestep has the extras of the earliest
    turn in it.
    """

    def __init__(self, adder: Adder, spec: MultiAgentSpec) -> None:
        super().__init__(adder)
        blank = tree.map_structure(lambda leaf: np.zeros(leaf.shape, leaf.dtype), spec.joint)
        self._absent = {
            agent: _Turn(dm_env.transition(0.0, observation, 0.0), (), 0, blank.actions[agent])
            for agent, observation in blank.observations.items()
        }

    def observe_first(self, env: dm_env.Environment, timestep: dm_env.TimeStep) -> None:
        self._turns, self._time = Turns(), 0
        self._queues = {agent: collections.deque[_Turn]() for agent in self._absent}
        self._to_move: dict[AgentID, _Turn] = {}
        self._previous: dict[AgentID, _Turn] | None = None
        """The turns of the latest joint timestep whose outcome is still to be passed on."""
        self._queue_turns(env, timestep)

    def observe(self, env: dm_env.Environment, timestep: dm_env.TimeStep, action: Any) -> None:
        for agent, turn in self._to_move.items():
            turn.action = snapshot(action[agent])
        self._queue_turns(env, timestep)
        while self._is_ready(timestep.last()):
            self._add_joint_step(timestep.last())

    def _queue_turns(self, env: dm_env.Environment, timestep: dm_env.TimeStep) -> None:
        extras, self._to_move = _extras(env), {}
        self._time += 1
        for agent, own in self._turns.split(timestep).items():
            observation = snapshot(own.observation)._replace(terminal=np.bool_(own.last()))
            turn = _Turn(own._replace(observation=observation), extras, self._time)
            self._queues[agent].append(turn)
            if not own.last():
                self._to_move[agent] = turn

    def _is_ready(self, over: bool) -> bool:
        queues = [queue for queue in self._queues.values() if queue]
        if self._previous is None:  # All who join in the first round belong to the first timestep.
            return any(len(queue) > 1 for queue in queues)
        if not queues or not all(self._queues[agent] for agent in self._previous):
            return False
        # Only with another turn ahead, or none to come, is it known whether the step is the last.
        return over or any(len(queue) > 1 or not queue[0].timestep.last() for queue in queues)

    def _add_joint_step(self, over: bool) -> None:
        turns = {agent: queue.popleft() for agent, queue in self._queues.items() if queue}
        extras = min(turns.values(), key=lambda turn: turn.time).extras
        own = {agent: turn.timestep for agent, turn in (self._absent | turns).items()}
        observations = {agent: step.observation for agent, step in own.items()}
        if self._previous is None:
            self._begin(dm_env.restart(observations), extras)
        else:
            last = over and not any(self._queues.values())
            timestep = dm_env.TimeStep(
                dm_env.StepType.LAST if last else dm_env.StepType.MID,
                {agent: 0.0 if step.first() else step.reward for agent, step in own.items()},
                {agent: 0.0 if step.first() else step.discount for agent, step in own.items()},
                observations,
            )
            actions = {a: turn.action for a, turn in (self._absent | self._previous).items()}
            self._add(actions, timestep, extras)
        self._previous = {agent: turn for agent, turn in turns.items() if not turn.timestep.last()}


def _extras(environment: dm_env.Environment) -> NestedArray:
    return snapshot(getattr(environment, "extras", tuple)())
