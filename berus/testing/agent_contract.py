"""What every agent should do to be trained: keep to its seed, resume, and be evaluated."""

import contextlib
import dataclasses
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import dm_env
import tree

from berus.agents import DefinedAgent
from berus.agents.runtime.checkpoint import Checkpoint, write_checkpoint
from berus.agents.runtime.encoded_states import differences
from berus.agents.runtime.saved_policy import read_policy, write_policy
from berus.config import Count, checked
from berus.core import Actor
from berus.environments import VectorEnvironment
from berus.environments.source import EnvironmentLike, EnvironmentSource
from berus.errors import UsageError
from berus.experiments.agents import AgentLike, AgentSource, closing
from berus.experiments.environment_facts import EnvironmentFacts
from berus.experiments.evaluate_run import load_actor
from berus.experiments.teams import is_saveable
from berus.loggers import NoOpLogger
from berus.loops import EnvironmentLoop, EnvLoopObserver, VectorLoop
from berus.scratch import ScratchFolder
from berus.seeding import OwnGlobals, globals_seeded
from berus.specs import has_several_agents, make_environment_spec
from berus.tensors import as_array
from berus.testing.calls import run_rules
from berus.types import NestedArray
from berus.wrappers import EnvironmentWrapper, StepLimitWrapper

_EPISODE_LIMIT = 50
_MOST_STEPS_BEFORE_LEARNING = 20_000


def check_agent(
    agent: AgentLike,
    environment: EnvironmentLike,
    config: Mapping[str, Any] | None = None,
    *,
    steps: int = 300,
    skip: Collection[str] = (),
) -> None:
    """Raises an AssertionError that names the first rule that the agent breaks.

    The rules are `repeatable`, `seeded`, `resumes`, `evaluation`, `greedy` and `saved_policy`.

    Args:
        agent: A builder, a definition or a factory, or its name, as `berus.train` takes them.
        environment: A name or a factory. Its episodes are cut off after 50 steps.
        config: The agent's options. Small ones make the check quick.
        steps: How long to train before a checkpoint, and after it. For an agent with a learner,
            they count from its first update.
        skip: The names of rules that the agent is not meant to keep. One whose best policy is
            random skips `greedy`, and one that draws no random numbers skips `seeded`.
    """
    __tracebackhide__ = True
    with ScratchFolder() as folder:
        source, steps = AgentSource.of(agent), checked("steps", steps, Count)
        contract = _Contract(source, EnvironmentSource.of(environment), config or {}, steps, folder)
        names = ("repeatable", "seeded", "resumes", "evaluation", "greedy", "saved_policy")
        run_rules({name: getattr(contract, name) for name in names}, skip)


class _Stage(NamedTuple):
    """Some training."""

    actions: list[Any]
    state: Any
    """What a checkpoint holds after it, but for tables."""


class _Actions(list[Any], EnvLoopObserver):
    def observe_first(self, env: dm_env.Environment, timestep: dm_env.TimeStep) -> None:
        pass

    def observe(self, env: dm_env.Environment, timestep: dm_env.TimeStep, action: Any) -> None:
        self.append(tree.map_structure(lambda leaf: as_array(leaf).tolist(), action))

    def get_metrics(self) -> dict[str, Any]:
        return {}


class _SameEpisodes(EnvironmentWrapper):
    """They do not depend on the actor's seed, even if both draw from the global generators."""

    def __init__(self, source: EnvironmentSource, seed: int) -> None:
        self._generators = OwnGlobals(seed)
        with self._generators:
            super().__init__(StepLimitWrapper(source(seed), _EPISODE_LIMIT))

    def reset(self) -> dm_env.TimeStep:
        with self._generators:
            return super().reset()

    def step(self, action: NestedArray) -> dm_env.TimeStep:
        with self._generators:
            return super().step(action)


class _Contract:
    def __init__(
        self,
        source: AgentSource,
        environment: EnvironmentSource,
        config: Mapping[str, Any],
        steps: int,
        folder: Path,
    ) -> None:
        kind = source.definition()
        has_mask = EnvironmentFacts.of(environment, None, False).has_separate_mask
        takes_mask = has_mask and kind is not None and kind.obeys_masks
        self._environment = dataclasses.replace(environment, action_mask=takes_mask)
        self._source, self._options, self._steps, self._folder = source, dict(config), steps, folder
        if kind is not None and hasattr(kind.Config, "learn_at_episode_end"):
            self._options["learn_at_episode_end"] = True  # No checkpoint holds half a rollout.
        source.config(self._options)
        with contextlib.closing(self._environment(0)) as made:
            self._spec = make_environment_spec(made)
        if has_several_agents(self._spec):
            raise UsageError("check_agent needs an environment with one agent.")

    def repeatable(self) -> None:
        """The same seed gives the same actions and the same state."""
        with self._agent(0) as agent:
            _assert_same(self._train(agent, 0), self._baseline[0], "A second run")

    def seeded(self) -> None:
        """Another seed gives other actions in the same environment."""
        with self._agent(1) as agent:
            if self._train(agent, 0, seed=1).actions == self._baseline[0].actions:
                raise AssertionError("The seeds 0 and 1 gave the same actions.")

    def resumes(self) -> None:
        """After a checkpoint, a new agent goes on as the old one does. save() must hold it all."""
        first, second = self._baseline
        with self._agent(1) as agent:
            agent.restore(Checkpoint.read(self._folder / "baseline").agent)
            _assert_same(_Stage(first.actions, self._state(agent)), first, "The restored agent")
            _assert_same(self._train(agent, 1), second, "The restored agent")

    def evaluation(self) -> None:
        """Training goes on after an evaluation as it does without one."""
        with self._agent(0) as agent:
            self._train(agent, 0)
            with globals_seeded(0), closing(agent.evaluation_actor(0)) as actor:
                self._play(actor)
            _assert_same(self._train(agent, 1), self._baseline[1], "The evaluated agent")

    def greedy(self) -> None:
        """In evaluation it does not explore, so the same episodes get the same actions."""
        first, again, other = self._evaluations
        _assert_same_actions(again, first, "Playing them again, the evaluation")
        _assert_same_actions(other, first, "With another seed, the evaluation")

    def saved_policy(self) -> None:
        """The policy that is loaded from a file acts as it did in evaluation."""
        expected = self._evaluations[0]
        saved, source = read_policy(self._folder / "policy.npz"), self._source
        load = functools.partial(load_actor, saved, self._spec, 0, self._options, is_training=True)
        with globals_seeded(0), load(lambda *_: source) as actor:
            _assert_same_actions(self._play(actor), expected, "The loaded policy")

    @functools.cached_property
    def _baseline(self) -> tuple[_Stage, _Stage]:
        with self._agent(0) as agent:
            first = self._train(agent, 0, "baseline")
            return first, self._train(agent, 1)

    @functools.cached_property
    def _evaluations(self) -> list[list[Any]]:
        played = []
        with self._agent(0) as agent:
            self._train(agent, 0)
            write_policy(self._folder / "policy.npz", agent.export_policy())
            for seed, times in (0, 2), (1, 1):
                with globals_seeded(seed), closing(agent.evaluation_actor(seed)) as actor:
                    played += [self._play(actor) for _ in range(times)]
        return played

    @contextlib.contextmanager
    def _agent(self, seed: int) -> Iterator[Any]:
        with globals_seeded(seed):
            agent = self._source.build_for_training(self._spec, self._options, seed, 1)
        with contextlib.closing(agent):
            if not is_saveable(agent):
                raise AssertionError(f"{self._source.name} has no save() and restore(state).")
            yield agent

    def _train(self, agent: Any, stage: int, folder: str = "latest", seed: int = 0) -> _Stage:
        """Whole episodes, which `stage` picks. `seed` is for the global generators."""
        actions, left = _Actions(), self._steps
        has_learner = isinstance(agent, DefinedAgent) and agent.definition.experience() is not None
        make = functools.partial(_SameEpisodes, self._environment)
        with globals_seeded(seed), VectorEnvironment(make, 1, seed=stage) as environments:
            loop = VectorLoop(environments, agent, logger=NoOpLogger(), observers=lambda: [actions])
            while left > 0:
                taken = loop.run(num_episodes=1)
                left -= taken if stage or agent.metrics or not has_learner else 0
                if left == self._steps and len(actions) > _MOST_STEPS_BEFORE_LEARNING:
                    raise UsageError(
                        f"{self._source.name} has made no update in {len(actions):,} steps. Pass a "
                        "config with which it starts sooner, such as a small min_replay_size."
                    )
        return _Stage(actions, self._state(agent, folder))

    def _state(self, agent: Any, folder: str = "latest") -> Any:
        write_checkpoint(self._folder / folder, {"agent": agent.checkpoint_state()})
        return Checkpoint.read(self._folder / folder).agent

    def _play(self, actor: Actor) -> list[Any]:
        actions = _Actions()
        with contextlib.closing(_SameEpisodes(self._environment, 2)) as environment:
            loop = EnvironmentLoop(
                environment, actor, None, NoOpLogger(), False, observers=[actions]
            )
            loop.run(num_steps=self._steps)
        return actions


def _assert_same(stage: _Stage, expected: _Stage, who: str) -> None:
    __tracebackhide__ = True
    _assert_same_actions(stage.actions, expected.actions, who)
    for path in differences(stage.state, expected.state, "state"):
        if not path.endswith(("['replay']", "['file']")):  # Each file has a name of its own.
            raise AssertionError(f"{who} has another {path} after {len(stage.actions):,} steps.")


def _assert_same_actions(actions: Sequence[NestedArray], expected: Sequence[Any], who: str) -> None:
    __tracebackhide__ = True
    for step, (action, wanted) in enumerate(zip(actions, expected, strict=False), 1):
        if action != wanted:
            raise AssertionError(f"{who} took the action {action} at step {step}, not {wanted}.")
