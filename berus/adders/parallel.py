"""Adders for steps in which several agents act at once. Each field of an item is a dict by agent.

They are the adders for one agent, on those dicts, with two additions. What an absent agent is
given is replaced by zeros on the way in, and each item gets a mask for each agent on the way out.
"""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import dm_env
import numpy as np
import tree

from berus.adders.adder import check_first, check_next
from berus.adders.base import BaseAdder, Window
from berus.adders.sequence import EpisodeAdder, RowAdder, RowKind, SequenceAdder
from berus.adders.signatures import input_specs
from berus.adders.transition import NStepTransitionAdder
from berus.layout import ArraySpec, Layout
from berus.multi_agent import AgentID, acting, acts, check_agents
from berus.replay.base import PriorityFns
from berus.replay.items import Ref, Stack
from berus.specs import EnvironmentSpec, MultiAgentSpec
from berus.types import OLT, MaskedStep, MultiAgentTransition, NestedArray, NestedSpec, Step


class _Parallel(BaseAdder):
    """Afterwards, `terminal` is set in just those observations that an agent's last step led to."""

    _agents: Collection[AgentID] = ()

    def add_first(self, timestep: dm_env.TimeStep, extras: NestedArray = ()) -> None:
        check_first(timestep, self._observation is not None)
        given = timestep.observation
        agents = self._agents if self._settled else self._declared_agents() or given
        observation = self._observations(given, (), False, agents)
        super().add_first(timestep._replace(observation=observation), extras)
        self._agents = dict.fromkeys(observation)

    def add(
        self, action: NestedArray, next_timestep: dm_env.TimeStep, extras: NestedArray = ()
    ) -> None:
        last = check_next(next_timestep, self._observation is not None)
        assert self._observation is not None
        acted = dict.fromkeys(acting(by_agent(self._observation)))
        step_type, reward, discount, observation = next_timestep
        timestep = dm_env.TimeStep(
            step_type,
            self._only("reward", self._spread(reward), acted),
            self._only("discount", self._spread(discount), acted),
            self._observations(observation, acted, last, self._agents),
        )
        super().add(self._only("action", action, acted), timestep, extras)

    def _observations(
        self, given: Any, acted: Collection[AgentID], last: bool, agents: Collection[AgentID]
    ) -> dict[AgentID, OLT]:
        check_agents("observation", given, acted, agents)
        kept = {}
        for agent in agents:
            own = given.get(agent)
            if agent in given and getattr(own, "_fields", None) != OLT._fields:
                raise ValueError(f"observation[{agent!r}] must be a berus.types.OLT.")
            if agent in acted and (last or np.any(own.terminal)):
                own = own._replace(terminal=np.ones_like(own.terminal))
            elif agent in acted and not acts(own):
                raise ValueError(
                    f"{agent!r} has neither left nor a legal action. If the agents take turns, "
                    "have a TurnBasedLoop gather them into joint steps."
                )
            elif own is None or last or not acts(own):
                own = self._blank("observation", agent, given)
            kept[agent] = own
        return kept

    def _only(self, name: str, given: Any, acted: Collection[AgentID]) -> Any:
        check_agents(name, given, acted, self._agents)
        return {a: given[a] if a in acted else self._blank(name, a, given) for a in self._agents}

    def _spread(self, outcome: Any) -> Any:
        return outcome if isinstance(outcome, Mapping) else dict.fromkeys(self._agents, outcome)

    def _blank(self, name: str, agent: AgentID, given: Mapping[AgentID, Any]) -> Any:
        layout = self._inputs.layouts.get(name)
        spec = self._declared_inputs().get(name) if layout is None else layout.spec
        if spec is not None:
            return Layout.of_spec(spec[agent]).zeros()
        if agent in given:
            return tree.map_structure(np.zeros_like, given[agent])
        if name in ("reward", "discount"):
            return 0.0
        raise ValueError(
            f"The {name} has no entry for {agent!r}, so its shape is unknown. Give the table a "
            "signature, or put in any value while that agent is absent."
        )

    def _declared_agents(self) -> Collection[AgentID]:
        return self._declared_inputs().get("observation", ())  # type: ignore[no-any-return]


class ParallelNStepTransitionAdder(_Parallel, NStepTransitionAdder):
    """Writes a `MultiAgentTransition` for each step. See `NStepTransitionAdder` for the arguments.

    An agent's window ends where it leaves. With `n_step=3`, and b gone after two steps:

        a   o0 ---------------> o3        mask True
        b   o0 --------> o2               mask True; its true final observation and discount
        ...
        a                o2 ---------------> o5
        b                o2               mask False; the rest is zeros
    """

    def __init__(
        self,
        client: Any,
        n_step: int,
        discount: NestedArray,
        *,
        priority_fns: PriorityFns | None = None,
        max_in_flight_items: int | None = None,
        short_items_at_start: bool = False,
        use_next_extras: bool = False,
    ) -> None:
        super().__init__(
            client,
            n_step,
            discount,
            priority_fns=priority_fns,
            max_in_flight_items=max_in_flight_items,
            short_items_at_start=short_items_at_start,
            use_next_extras=use_next_extras,
        )

    @classmethod
    def item_spec(
        cls,
        spec: MultiAgentSpec | EnvironmentSpec,
        extras_spec: NestedSpec = None,
        *,
        use_next_extras: bool = False,
    ) -> NestedSpec:
        """By default, the extras are those of the environment."""
        plain = super().item_spec(*_joint(spec, extras_spec))
        mask = dict.fromkeys(plain.observation, ArraySpec((), np.dtype(bool)))
        return MultiAgentTransition._make([*plain, plain.extras if use_next_extras else (), mask])

    def _transition(self, steps: Sequence[Step], window: Window) -> Any:
        path = [*(step.observation for step in steps), window.next_observation]
        views = list(map(by_agent, path))
        lengths = {agent: _steps_taken(views, agent) for agent in views[0]}
        outcome: Sequence[Any] = (*self._returns.over(steps), path[-1])
        if shorter := set(lengths.values()) - {len(steps)}:
            outcomes = {m: (*self._returns.over(steps[:m]), path[m]) for m in shorter - {0}}
            outcomes[len(steps)] = outcome  # type: ignore[assignment]
            values = {m: list(map(by_agent, refs)) for m, refs in outcomes.items()}
            values[0] = [ref.layout.zeros() for ref in outcome]
            outcome = [{a: values[m][i][a] for a, m in lengths.items()} for i in range(3)]
        first, mask = steps[0], _mask(tuple(lengths), tuple(map(bool, lengths.values())), bool)
        extras = first.extras, window.next_extras or ()
        return MultiAgentTransition._make([*first[:2], *outcome, *extras, mask])

    def _input_specs(self, signature: NestedSpec) -> Mapping[str, NestedSpec]:
        return input_specs(signature, MultiAgentTransition)


class _ParallelRows(_Parallel, RowAdder):
    """Items are `MaskedStep`s whose mask has, for each agent, the `RowKind` of each row."""

    @classmethod
    def item_spec(  # type: ignore[override]
        cls,
        spec: MultiAgentSpec | EnvironmentSpec,
        extras_spec: NestedSpec = None,
        sequence_length: int | None = None,
    ) -> NestedSpec:
        """By default, the extras are those of the environment."""
        plain = super().item_spec(*_joint(spec, extras_spec), sequence_length, mask=True)
        return plain._replace(mask=dict.fromkeys(plain.observation, plain.mask))

    def _item(self, rows: Sequence[MaskedStep]) -> Any:
        masked = [row._replace(mask=self._kinds_of(row)) for row in rows]
        return MaskedStep(*map(Stack, zip(*masked, strict=True)))

    def _kinds_of(self, row: MaskedStep) -> Ref:
        view, padding = by_agent(row.observation), row.mask.leaves[0] == RowKind.PADDING
        kinds = (
            RowKind.PADDING if padding else RowKind.FINAL if own.terminal else int(acts(own))
            for own in view.values()
        )
        return _mask(tuple(view), tuple(map(int, kinds)), np.int8)

    def _item_kind(self) -> Any:
        return MaskedStep


class ParallelSequenceAdder(_ParallelRows, SequenceAdder):
    """`SequenceAdder` for several agents, with its arguments. Items always have a mask.

    With b gone after two steps and c joining after one, the masks of an episode of four are:

        a   1 1 1 1 2          1 is a step, 2 a final observation, and 0 padding
        b   1 1 2 0 0
        c   0 1 1 1 2
    """


class ParallelEpisodeAdder(_ParallelRows, EpisodeAdder):
    """`EpisodeAdder` for several agents, with its arguments and `ParallelSequenceAdder`'s rows."""


def _joint(spec: MultiAgentSpec | EnvironmentSpec, extras: NestedSpec) -> tuple[Any, NestedSpec]:
    if isinstance(spec, MultiAgentSpec):
        return spec.joint, spec.extras if extras is None else extras
    return spec, () if extras is None else extras


def by_agent(ref: Ref) -> dict[AgentID, Any]:
    """The value, without a copy."""
    return ref.layout.unpack(ref.leaves)  # type: ignore[no-any-return]


def _steps_taken(views: Sequence[Mapping[AgentID, OLT]], agent: AgentID) -> int:
    """How many of the steps between these observations the agent took, in a row from the first."""
    if not acts(views[0][agent]):
        return 0
    return next((m for m, view in enumerate(views) if view[agent].terminal), len(views) - 1)


def _mask(agents: tuple[AgentID, ...], values: tuple[int, ...], dtype: type) -> Ref:
    return Ref(_mask_layout(agents, dtype), values)


@functools.lru_cache(maxsize=64)
def _mask_layout(agents: tuple[AgentID, ...], dtype: type) -> Layout:
    return Layout.of_spec(dict.fromkeys(agents, ArraySpec((), np.dtype(dtype))))
