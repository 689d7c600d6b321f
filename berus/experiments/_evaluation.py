"""Plays episodes without learning, and sums up their returns."""

import contextlib
import dataclasses
import random
import statistics
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import dm_env
import numpy as np
import tree

from berus._errors import UsageError
from berus._layout import named_leaves
from berus.adders import Adder
from berus.core import Actor
from berus.environments._bsuite import stream_seed
from berus.environments._source import EnvironmentSource
from berus.loops import EpisodeTracker
from berus.loops._attaching import attach
from berus.specs import EnvironmentSpec
from berus.wrappers import StepLimitWrapper
from berus.wrappers._state import restore_wrappers

DEFAULT_EPISODE_LIMIT = 100_000

Factory = Callable[[int], dm_env.Environment]
Outcome = tuple[Any, int]
"""An episode's return, with the structure of the rewards, and its length."""
Scores = dict[str, dict[str, Any]]
"""A `summary` for each set of environments."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluationPlan:
    sets: Mapping[str, Sequence[EnvironmentSource]]
    every: int
    episodes: int
    episode_limit: int
    seed: int

    def play(
        self,
        make_actor: Callable[[int], contextlib.AbstractContextManager[Actor]],
        wrappers: Sequence[Any],
        stop: Callable[[], bool] = lambda: False,
        scored: Sequence[Any] | None = None,
    ) -> Scores | None:
        """None if it was stopped. It always plays the same seeds, so that scores compare."""
        outcomes: dict[str, list[Outcome]] = {name: [] for name in self.sets}
        for name, sources in self.sets.items():
            for number, source in enumerate(sources):
                purpose = f"evaluation {name} {number}"
                with (
                    global_generators_kept(),
                    make_actor(stream_seed(self.seed, purpose, "agent")) as actor,
                    held_out(source, self.seed, purpose, wrappers) as world,
                ):
                    played = play(actor, world, self.episodes, self.episode_limit, stop=stop)
                if len(played) < self.episodes:
                    return None
                outcomes[name] += played
        return {name: summary(played, scored) for name, played in outcomes.items()}


def describe_spec(spec: EnvironmentSpec) -> dict[str, str]:
    """What a policy depends on, leaf by leaf, in words."""
    leaves = [
        *named_leaves(spec.observations, "observation"),
        *named_leaves(spec.actions, "action"),
    ]
    return {
        path: f"one of {leaf.num_values}" if hasattr(leaf, "num_values") else f"shape {leaf.shape}"
        for path, leaf in leaves
    }


def check_same_spec(name: str, spec: EnvironmentSpec, trained: Mapping[str, str]) -> None:
    found = describe_spec(spec)
    for path in {**trained, **found}:
        if found.get(path) != trained.get(path):
            raise UsageError(
                f"The policy does not fit {name}: {path} is {found.get(path, 'absent')} there, "
                f"but {trained.get(path, 'absent')} in training."
            )


@contextlib.contextmanager
def held_out(
    factory: Factory, seed: int, purpose: str, wrapper_states: Sequence[Any]
) -> Iterator[dm_env.Environment]:
    """An environment on a seed that training never uses, with training's normalisers, frozen."""
    with contextlib.closing(factory(stream_seed(seed, "held out", purpose))) as environment:
        restore_wrappers(environment, list(wrapper_states), evaluation=True)
        yield environment


@contextlib.contextmanager
def global_generators_kept() -> Iterator[None]:
    """Undoes what the block does to the generators that users' code may share with training."""
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
        yield


def play(
    actor: Actor,
    environment: dm_env.Environment,
    episodes: int,
    episode_limit: int,
    *,
    recorder: Adder | None = None,
    stop: Callable[[], bool] = lambda: False,
) -> list[Outcome]:
    """Each episode's outcome; fewer once `stop()` is true."""
    outcomes: list[Outcome] = []
    limited = StepLimitWrapper(environment, episode_limit)
    attach(actor, (environment,))
    tracker = EpisodeTracker(environment.reward_spec())
    for _ in range(episodes):
        timestep = limited.reset()
        actor.observe_first(timestep)
        if recorder is not None:
            recorder.add_first(timestep)
        while not timestep.last():
            if stop():
                return outcomes
            action = actor.select_action(timestep.observation)
            timestep = limited.step(action)
            actor.observe(action, timestep)
            if recorder is not None:
                recorder.add(action, timestep)
            tracker.step(timestep.reward)
        result = tracker.finish()
        outcomes.append((result["episode_return"], result["episode_length"]))
    return outcomes


def total_of(reward: Any, scored: Sequence[Any] | None = None) -> float:
    """The sum over any nest; in a team, over the `scored` agents."""
    reward = reward if scored is None else [reward[agent] for agent in scored]
    return float(sum(np.sum(leaf) for leaf in tree.flatten(reward)))


def by_agent(name: str, rewards: Sequence[Mapping[Any, Any]]) -> dict[str, float]:
    """The mean of each agent's part, as "name/agent"."""
    return {f"{name}/{a}": statistics.fmean(total_of(r[a]) for r in rewards) for a in rewards[0]}


def summary(outcomes: Sequence[Outcome], scored: Sequence[Any] | None = None) -> dict[str, Any]:
    rewards, lengths = zip(*outcomes, strict=True)
    returns = [total_of(reward, scored) for reward in rewards]
    return {
        "mean_return": statistics.fmean(returns),
        "std_return": float(np.std(returns)),
        "min_return": min(returns),
        "max_return": max(returns),
        "mean_length": statistics.fmean(lengths),
        "episodes": len(returns),
        **({} if scored is None else by_agent("mean_return", rewards)),
    }
