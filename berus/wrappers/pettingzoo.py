"""A PettingZoo environment, parallel or turn-based, as a dm_env one with several agents."""

import sys
from collections.abc import Mapping
from typing import Any

import dm_env
import numpy as np
import tree
from dm_env import specs

from berus.errors import Mismatch, UsageError
from berus.masks import ACTION_MASK, choice_counts
from berus.multi_agent import AgentID, acting, check_agents
from berus.types import OLT, NestedArray, NestedSpec
from berus.wrappers.base import EnvironmentWrapper
from berus.wrappers.gym import one_number


def is_pettingzoo(environment: object) -> bool:
    """Whether `environment` is PettingZoo's, found out without importing it."""
    zoo = sys.modules.get("pettingzoo")
    return zoo is not None and isinstance(environment, zoo.AECEnv | zoo.ParallelEnv)


class PettingZooWrapper(EnvironmentWrapper):
    """Gives a PettingZoo environment dm_env's interface, with dicts that have every possible agent.

    The mask of one discrete action, from the observation or the info, becomes `legal_actions`.
    `LegalActionsWrapper` adds those of other actions. A step takes the actions of the agents that
    have a legal one, and gives what each agent got for that step.

    Args:
        seed: goes to the first `reset`, which fixes every episode after it too.
        global_state: makes `extras()` give `{"state": environment.state()}`.
    """

    def __init__(
        self, environment: Any, seed: int | None = None, *, global_state: bool = False
    ) -> None:
        from berus.wrappers.gym_spaces import Translation

        super().__init__(environment)
        if not getattr(environment, "possible_agents", None):
            raise UsageError("The environment must list its possible_agents, for specs to be made.")
        self.turn_based = isinstance(environment, sys.modules["pettingzoo"].AECEnv)
        self._agents = {agent: _Agent(environment, agent) for agent in environment.possible_agents}
        self._state = None
        if global_state:
            if getattr(environment, "state_space", None) is None:
                raise UsageError("The environment has no state_space, and so no global state.")
            self._state = Translation.of_space("state", environment.state_space)
        self._seed = seed
        self._acting: list[AgentID] | None = None
        """None between episodes."""
        self._left: set[AgentID] = set()
        self._latest: dict[AgentID, OLT] = {}
        self.pays_through_last: bool | None = None
        """Whether a turn-based game's rewards show only in `last()`; None before the first."""

    def reset(self) -> dm_env.TimeStep:
        result = self._environment.reset(seed=self._seed)
        self._seed, self._left = None, set()
        seen = self._observe_all() if self.turn_based else self._read(*result)
        return dm_env.restart(self._complete(seen))

    def step(self, action: Mapping[AgentID, NestedArray]) -> dm_env.TimeStep:
        if self._acting is None:
            return self.reset()
        check_agents("action", action, self._acting, self._agents)
        actions = {a: self._agents[a].actions.to_gymnasium(action[a]) for a in self._acting}
        play = self._take_turn if self.turn_based else self._step_together
        seen, rewards, endings = play(actions)
        self._left = (self._left - seen.keys()) | endings.keys()
        discounts = {a: endings.get(a, float(a not in self._left)) for a in self._agents}
        observations = self._complete(seen)
        if not self._environment.agents:
            self._acting = None
        return dm_env.TimeStep(
            dm_env.StepType.LAST if self._acting is None else dm_env.StepType.MID,
            {
                agent: one_number(rewards.get(agent, 0.0), f"reward[{agent!r}]")
                for agent in self._agents
            },
            discounts,
            observations,
        )

    def extras(self) -> NestedArray:
        """What goes with the latest timestep as a whole."""
        if self._state is None:
            return ()
        return {"state": self._state.from_gymnasium(self._environment.state())}

    def extras_spec(self) -> NestedSpec:
        return () if self._state is None else {"state": self._state.spec}

    def action_masks(self) -> dict[AgentID, Any]:
        """The latest mask of each agent as the environment gave it, or None."""
        return {name: agent.mask for name, agent in self._agents.items()}

    def has_action_masks(self) -> bool:
        """Whether `legal_actions` lacks some. Only a `reset` shows what the infos hold."""
        agents = [agent for agent in self._agents.values() if agent.has_several_choices]
        if agents and not self._latest:
            seed = self._seed
            self.reset()
            self._seed, self._acting = seed, None
        return any(agent.observes_mask or agent.mask is not None for agent in agents)

    def observation_spec(self) -> NestedSpec:
        return {name: agent.spec for name, agent in self._agents.items()}

    def action_spec(self) -> NestedSpec:
        return {name: agent.actions.spec for name, agent in self._agents.items()}

    def reward_spec(self) -> NestedSpec:
        return dict.fromkeys(self._agents, specs.Array((), float, "reward"))

    def discount_spec(self) -> NestedSpec:
        return dict.fromkeys(self._agents, specs.BoundedArray((), float, 0, 1, "discount"))

    def _step_together(self, actions: dict[AgentID, Any]) -> tuple[Any, Any, dict[AgentID, float]]:
        """What the agents see, their rewards, and the last discount of each that leaves."""
        observations, rewards, terminated, truncated, infos = self._environment.step(actions)
        seen, endings = self._read(observations, infos), {}
        for agent in actions:
            if terminated.get(agent) or truncated.get(agent) or agent not in seen:
                endings[agent] = float(bool(truncated.get(agent)) and not terminated.get(agent))
                seen[agent] = self._final(agent, observations.get(agent), infos.get(agent))
        return seen, rewards, endings

    def _take_turn(self, actions: dict[AgentID, Any]) -> tuple[Any, Any, dict[AgentID, float]]:
        game, finals, endings = self._environment, {}, {}
        game.step(actions[game.agent_selection])
        rewards = {} if self.pays_through_last else dict(getattr(game, "rewards", {}))
        # PettingZoo gives an agent that is done one more turn, only to show it the end.
        if self.pays_through_last is None and any(map(np.any, rewards.values())):
            self.pays_through_last = False
        while game.agents and self._is_done(agent := game.agent_selection):
            self._add_last_reward(rewards)
            finals[agent] = self._final(agent, game.observe(agent), game.infos.get(agent))
            endings[agent] = float(not game.terminations[agent])
            game.step(None)
            if agent in game.agents and agent == game.agent_selection:
                raise UsageError(f"{agent!r} is done, but stays among the environment's agents.")
        if game.agents:
            self._add_last_reward(rewards)
        return self._observe_all() | finals, rewards, endings

    def _add_last_reward(self, rewards: dict[AgentID, Any]) -> None:
        """`last()` has what the next agent got since its own turn. A game may fill in no more."""
        if self.pays_through_last is False:
            return
        if np.any(reward := self._environment.last(observe=False)[1]):
            self.pays_through_last = True
            rewards[self._environment.agent_selection] = reward

    def _read(self, observations: Mapping[AgentID, Any], infos: Any) -> dict[AgentID, OLT]:
        agents = self._environment.agents
        check_agents("observation", observations, agents, self._agents)
        return {a: self._agents[a].view(observations[a], infos.get(a)) for a in agents}

    def _observe_all(self) -> dict[AgentID, OLT]:
        game, seen = self._environment, {}
        for name in game.agents:
            agent, observation = self._agents[name], game.observe(name)
            view = (
                agent.blank() if observation is None else agent.view(observation, game.infos[name])
            )
            waits = name != game.agent_selection
            seen[name] = view._replace(legal_actions=view.legal_actions & (not waits))
        return seen

    def _final(self, agent: AgentID, observation: Any, info: Any) -> OLT:
        """An environment that shows nothing at the end is taken to show the same as before."""
        view = (
            self._latest[agent]
            if observation is None
            else self._agents[agent].view(observation, info)
        )
        return view._replace(terminal=np.True_)

    def _is_done(self, agent: AgentID) -> bool:
        return bool(self._environment.terminations[agent] or self._environment.truncations[agent])

    def _complete(self, seen: dict[AgentID, OLT]) -> dict[AgentID, OLT]:
        self._acting = acting(seen)
        self._latest = {
            name: seen.get(name) or agent.blank()._replace(terminal=np.bool_(name in self._left))
            for name, agent in self._agents.items()
        }
        return dict(self._latest)


class _Agent:
    """One agent's spaces."""

    def __init__(self, environment: Any, name: AgentID) -> None:
        from gymnasium import spaces

        from berus.wrappers.gym_spaces import Translation

        space, choices = environment.observation_space(name), environment.action_space(name)
        self._keys = None
        if isinstance(space, spaces.Dict) and ACTION_MASK in space.spaces:
            self._keys = [key for key in space if key != ACTION_MASK]
            rest = spaces.Dict({key: space[key] for key in self._keys})
            space = rest["observation"] if self._keys == ["observation"] else rest
        self._observations = Translation.of_space(f"observation[{name!r}]", space)
        self.actions = Translation.of_space(f"action[{name!r}]", choices)
        self._masked = isinstance(choices, spaces.Discrete)
        self._legal = specs.Array([choices.n if self._masked else 1], bool, "legal_actions")
        self.spec = OLT(self._observations.spec, self._legal, specs.Array((), bool, "terminal"))
        self._name = name
        self.observes_mask = self._keys is not None
        self.has_several_choices = not self._masked and sum(choice_counts(self.actions.spec)) > 1
        self.mask: Any = None

    def blank(self) -> OLT:
        """Zeros, or the nearest values that the spec allows."""

        def nearest_zero(leaf: Any) -> Any:
            bounds = getattr(leaf, "minimum", 0), getattr(leaf, "maximum", 0)
            return np.clip(np.zeros(leaf.shape), *bounds).astype(leaf.dtype)

        return tree.map_structure(nearest_zero, self.spec)  # type: ignore[no-any-return]

    def view(self, observation: Any, info: Mapping[str, Any] | None) -> OLT:
        mask = (info or {}).get(ACTION_MASK)
        if self._keys is not None:
            mask, rest = observation[ACTION_MASK], {key: observation[key] for key in self._keys}
            observation = rest["observation"] if self._keys == ["observation"] else rest
        legal, self.mask = np.ones(self._legal.shape, bool), mask
        # PettingZoo wants an action from every agent in play, even from one with no legal one.
        if self._masked and mask is not None and np.count_nonzero(mask):
            if np.shape(mask) != legal.shape:
                problem = f"has shape {np.shape(mask)}; expected {legal.shape}."
                raise Mismatch(problem, f"The action_mask of {self._name!r}")
            legal = np.array(mask, bool)
        return OLT(self._observations.from_gymnasium(observation), legal, np.False_)
