"""Episodes to feed to an adder."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import dm_env
import numpy as np
import tree

from berus.adders import Episode, EpisodeStep
from berus.config import Count, Natural, checked
from berus.errors import UsageError
from berus.specs import Array, BoundedArray, EnvironmentSpec, MultiAgentSpec
from berus.types import OLT, NestedArray, NestedSpec

DEFAULT_SPEC = EnvironmentSpec(
    observations=Array((), np.float32),
    actions=Array((), np.int32),
    rewards=Array((), np.float32),
    discounts=BoundedArray((), np.float32, 0, 1),
)

_FLOAT_LEVELS = 128


def make_episode(
    length: int,
    spec: EnvironmentSpec | None = None,
    extras_spec: NestedSpec = (),
    *,
    start: int = 1,
    truncated: bool = False,
) -> Episode:
    """An episode of `length` actions in which every value shows where it came from.

        observation    1 ------- 2 ------- 3 ------- 4
        action             101       102       103
        reward              10        20        30
        discount             1         1         0        1 at the end if `truncated`
        extras            1001      1002      1003

    Args:
        spec: Each leaf is filled with its number, which wraps around if the leaf's bounds or dtype
            cannot hold it. By default all are scalars: int32 actions, and float32 for the rest.
        start: The number of the first observation. The other numbers follow from it.
    """
    spec = DEFAULT_SPEC if spec is None else spec
    start = checked("start", start, Natural)
    end = start + checked("length", length, Count)
    steps = [
        EpisodeStep(
            numbered_action(spec, number),
            numbered_timestep(spec, number, last=number + 1 == end, truncated=truncated),
            numbered_extras(extras_spec, number),
        )
        for number in range(start, end)
    ]
    return Episode(dm_env.restart(filled(spec.observations, start)), steps)


def make_multi_agent_episode(
    spans: Mapping[Any, tuple[int, int]],
    spec: MultiAgentSpec | None = None,
    extras_spec: NestedSpec = None,
    *,
    start: int = 1,
    truncated: bool = False,
) -> Episode:
    """Joint steps. An agent has the numbers of `make_episode`, from 200 after the agent before.

    Args:
        spans: For each agent, the steps before it joins, and the steps before it has left. So
            `{"a": (0, 3), "b": (1, 2)}` has three steps, and b takes only the second. While an
            agent is absent it still has numbers, which must reach no item.
        spec: By default each agent has `make_episode`'s scalars, its observation in an `OLT`.
        truncated: Agents leave by a time limit.
    """
    if not all(0 <= join < leave for join, leave in spans.values()) or not spans:
        raise UsageError(f"spans is {spans}, but each must be (join, leave), with join < leave.")
    spec = multi_agent_spec(spans) if spec is None else spec
    length, extras = max(leave for _, leave in spans.values()), extras_spec or spec.extras
    actions: list[dict[Any, Any]] = [{} for _ in range(length + 1)]
    fields: list[Any] = [({}, {}, {}) for _ in range(length + 1)]
    for place, (agent, own) in enumerate(sorted(spec.agents.items())):
        join, leave = spans.get(agent, (length + 1, length + 1))
        for time, (rewards, discounts, observations) in enumerate(fields):
            number = start + 200 * place + time - 1
            step = numbered_timestep(own, number, last=time == leave, truncated=truncated)
            legal = np.full(own.observations.legal_actions.shape, time >= join)
            observations[agent] = OLT(step.observation.observation, legal, np.bool_(time >= leave))
            rewards[agent], discounts[agent] = step.reward, step.discount
            actions[time][agent] = numbered_action(own, number)
    kinds = [*[dm_env.StepType.MID] * length, dm_env.StepType.LAST]
    steps = [
        EpisodeStep(
            actions[t],
            dm_env.TimeStep(kinds[t], *fields[t]),
            numbered_extras(extras, start + t - 1),
        )
        for t in range(1, length + 1)
    ]
    return Episode(dm_env.restart(fields[0][2]), steps)


def multi_agent_spec(agents: Iterable[Any]) -> MultiAgentSpec:
    """The default spec of `make_multi_agent_episode`, for these agents."""
    observation = OLT(DEFAULT_SPEC.observations, Array([1], bool), Array((), bool))
    return MultiAgentSpec(dict.fromkeys(agents, DEFAULT_SPEC._replace(observations=observation)))


def make_episodes(
    lengths: Sequence[int],
    spec: EnvironmentSpec | MultiAgentSpec | None,
    extras_spec: NestedSpec = (),
) -> list[Episode]:
    """Episodes whose numbers go on from each other. Every second one ends by a time limit."""
    episodes, start = [], 1
    for index, length in enumerate(lengths):
        truncated = index % 2 == 1
        if isinstance(spec, MultiAgentSpec):
            # The first agent stays throughout. Of the others, some join late, and some leave early.
            cuts = [(0, length), (0, (length + 1) // 2), (length // 2, length)]
            spans = {agent: cuts[place % 3] for place, agent in enumerate(sorted(spec.agents))}
            make = functools.partial(make_multi_agent_episode, spans, spec)
        else:
            make = functools.partial(make_episode, length, spec)
        episodes.append(make(extras_spec, start=start, truncated=truncated))
        start += length + 1
    return episodes


def numbered_action(spec: EnvironmentSpec, number: int) -> NestedArray:
    return filled(spec.actions, 100 + number)


def numbered_extras(extras_spec: NestedSpec, number: int) -> NestedArray:
    return filled(extras_spec, 1000 + number)


def numbered_timestep(
    spec: EnvironmentSpec, number: int, *, last: bool, truncated: bool = False
) -> dm_env.TimeStep:
    """The timestep that follows the observation with this number."""
    return dm_env.TimeStep(
        dm_env.StepType.LAST if last else dm_env.StepType.MID,
        reward=filled(spec.rewards, 10 * number),
        discount=filled(spec.discounts, 0 if last and not truncated else 1),
        observation=filled(spec.observations, number + 1),
    )


def filled(spec: NestedSpec, number: int) -> NestedArray:
    """A value of `spec` whose leaves hold `number`, wrapped into their bounds."""
    return tree.map_structure(lambda leaf: _filled_leaf(leaf, number), spec)


def _filled_leaf(spec: Any, number: int) -> Any:
    dtype = np.dtype(spec.dtype)
    if dtype.kind not in "biuf":
        return spec.generate_value()
    least, most = _range_of(dtype)

    def wrapped(minimum: Any, maximum: Any) -> Any:
        low, high = max(minimum, least), min(maximum, most)
        if low <= number <= high:
            return number
        if dtype.kind != "f":
            return low + (number - low) % (high - low + 1)
        share = number % _FLOAT_LEVELS / _FLOAT_LEVELS
        return min(max(low * (1 - share) + high * share, low), high)

    # Element by element, as Python numbers: bounds may be arrays, and must not overflow.
    bounds = getattr(spec, "minimum", least), getattr(spec, "maximum", most)
    values = np.frompyfunc(wrapped, 2, 1)(*(np.asarray(bound).astype(object) for bound in bounds))
    return np.full(spec.shape, np.asarray(values, dtype))[()]


def _range_of(dtype: np.dtype[Any]) -> tuple[float, float]:
    if dtype.kind == "f":
        return float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def make_trajectory(observations: Sequence[NestedArray]) -> tuple[dm_env.TimeStep, list[Any]]:
    """The first timestep and the `(action, timestep)` pairs of an episode with these observations.

    Actions are 0 and rewards 0.0. The episode ends by termination.
    """
    if len(observations) < 2:
        raise UsageError(f"An episode has at least 2 observations, but got {len(observations)}.")
    first, *middle, last = observations
    timesteps = [*(dm_env.transition(0.0, each) for each in middle), dm_env.termination(0.0, last)]
    return dm_env.restart(first), [(0, timestep) for timestep in timesteps]


def make_sequence(observations: Sequence[NestedArray]) -> list[tuple[Any, ...]]:
    """The rows, as tuples with the fields of `Step`, of `make_trajectory(observations)`."""
    _, steps = make_trajectory(observations)
    discounts = [*(timestep.discount for _, timestep in steps), 0.0]
    return [
        (observation, 0, 0.0, discount, row == 0, ())
        for row, (observation, discount) in enumerate(zip(observations, discounts, strict=True))
    ]


def get_specs(step: Sequence[Any]) -> tuple[EnvironmentSpec, NestedSpec]:
    """The environment spec and the extras spec of one `(action, timestep[, extras])`."""
    action, timestep, extras = EpisodeStep(*step)
    values = EnvironmentSpec(timestep.observation, action, timestep.reward, timestep.discount)
    arrays = tree.map_structure(np.asarray, (values, extras))
    spec, extras_spec = tree.map_structure(lambda array: Array(array.shape, array.dtype), arrays)
    return spec, extras_spec
