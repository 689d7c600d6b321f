"""Several actors in one environment."""

from collections.abc import Mapping, Sequence
from typing import Any

import dm_env

from berus.adders import Adder
from berus.core import Actor
from berus.errors import UsageError
from berus.loggers import Counter, Logger
from berus.loops.environment_loop import EnvironmentLoop
from berus.loops.joint_steps import ParallelFeed, TurnFeed
from berus.loops.observers import EnvLoopObserver
from berus.loops.team import Team
from berus.specs import MultiAgentSpec, make_multi_agent_spec


class _MultiAgentLoop(EnvironmentLoop):
    def __init__(
        self,
        environment: dm_env.Environment,
        actors: Mapping[Any, Actor] | Actor,
        counter: Counter | None = None,
        logger: Logger | None = None,
        should_update: bool = True,
        label: str = "environment_loop",
        observers: Sequence[EnvLoopObserver] = (),
        *,
        adder: Adder | None = None,
    ) -> None:
        """See `EnvironmentLoop` for the other arguments. An episode's return is a dict by agent.

        Args:
            actors: one for each agent, as `Team` takes them; or one actor that acts for all.
            adder: a parallel adder, which gets the joint steps and the environment's extras.
        """
        spec = make_multi_agent_spec(environment)
        actor = Team(spec, actors) if isinstance(actors, Mapping) else actors
        feeds = [] if adder is None else [self._feed(environment, adder, spec)]
        observers = [*feeds, *observers]
        super().__init__(environment, actor, counter, logger, should_update, label, observers)

    def _feed(self, environment: Any, adder: Adder, spec: MultiAgentSpec) -> EnvLoopObserver:
        raise NotImplementedError


class ParallelLoop(_MultiAgentLoop):
    """Runs an environment in which all the agents that are present act at each step."""

    def _feed(self, environment: Any, adder: Adder, spec: MultiAgentSpec) -> EnvLoopObserver:
        if getattr(environment, "turn_based", False):
            raise UsageError("The agents of this environment take turns. Use a TurnBasedLoop.")
        return ParallelFeed(adder)


class TurnBasedLoop(_MultiAgentLoop):
    """Runs an environment in which agents take turns. Its step count is that of the turns.

    Each agent is credited with all the reward from one of its turns to the next, or to the end.
    """

    def _feed(self, environment: Any, adder: Adder, spec: MultiAgentSpec) -> EnvLoopObserver:
        return TurnFeed(adder, spec)
