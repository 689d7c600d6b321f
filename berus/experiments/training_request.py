"""Combines the arguments of `train` with a stored run, and builds the training loop from both."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from berus.agents.runtime.checkpoint import Checkpoint
from berus.agents.runtime.registry import BUILT_IN
from berus.agents.runtime.saved_policy import BEST_POLICY, read_policy
from berus.core import Actor
from berus.environments.source import EnvironmentSource
from berus.errors import UsageError
from berus.experiments.agents import AgentLike, AgentSource, PolicyMapping, is_saveable
from berus.experiments.evaluate_run import load_actor
from berus.experiments.evaluation import EvaluationPlan, check_same_spec, describe_spec
from berus.experiments.evaluation_history import EvaluationHistory
from berus.experiments.pool import available_cores
from berus.experiments.progress import TrainingProgress
from berus.experiments.ray.session import PRIVATE, check_ray
from berus.experiments.resuming import Code, Plan, plan_run
from berus.experiments.runner import ExperimentConfig, Runner, local_runner
from berus.experiments.training_loop import TrainingLoop
from berus.loops import EnvLoopObserver
from berus.replay import check_backend
from berus.run_record import RunRecord
from berus.specs import EnvironmentSpec, make_environment_spec

Sets = Mapping[str, Sequence[EnvironmentSource]]

_DEFAULT_SET = "held_out"
_ACTORS_PER_CORE = 4


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingRequest:
    """The arguments of `train`, checked. None stands for one that was left out."""

    folder: Path
    agent: AgentSource
    environment: EnvironmentSource
    spec: EnvironmentSpec
    steps: int
    options: Mapping[str, Any]
    settings: Mapping[str, Any]
    """The arguments that the run's record stores under the same names."""
    players: Mapping[Any, AgentLike] | None
    sets: Sets
    eval_every: int | None
    init_from: str | None
    subprocess: bool
    ray: str | None
    refresh_steps: int
    observers: Callable[[], Sequence[EnvLoopObserver]] | None
    progress: bool

    def plan(self, stored: RunRecord | None) -> Plan:
        """The plan for a new run or, given the record of a stored one, for resuming that."""
        settings = dict(self.settings)
        mapping = self._policy_mapping(
            stored.players if stored else {}, bool(settings["shared_weights"])
        )
        actors = settings["actors"] or (stored.actors if stored else None)
        if mapping is not None and actors:
            raise UsageError(
                "--actors is for environments with one agent. Use --envs N --subprocess."
            )
        backend = _backend(self.agent, settings["replay"], actors, self.ray)
        if settings["replay"] or settings["actors"]:
            settings["replay"] = backend
        names = {name: [member.name for member in own] for name, own in self.sets.items()}
        if all(":" in member for own in names.values() for member in own):  # None is a callable.
            settings["eval_sets"] = names or None
        players = {str(name): player for name, player in mapping.players.items()} if mapping else {}
        plan = plan_run(
            Code.of(self.agent, self.environment, players), self.options, settings, stored
        )
        return plan._replace(record=dataclasses.replace(plan.record, init_from=self.init_from))

    def with_stored_sets(self, plan: Plan) -> "TrainingRequest":
        """Adds the stored evaluation sets, and checks that this machine can run the stored plan."""
        check_backend(plan.record.replay)
        if (
            self.ray is None
            and plan.settings.get("actors", 0) > _ACTORS_PER_CORE * available_cores()
        ):
            raise UsageError(
                f"{self.folder} had {plan.record.actors} actors, which is a lot for this machine. "
                "Name --actors, or the cluster with --ray."
            )
        if self.sets or not plan.record.eval_sets:
            return self
        try:
            sets = evaluation_sets(plan.record.eval_sets)
            checked_spec(self.environment, sets)
        except UsageError as error:
            raise UsageError(f"In the stored --eval of {self.folder}: {error}") from None
        return dataclasses.replace(self, sets=sets)

    @contextlib.contextmanager
    def training_loop(self, plan: Plan, checkpoint: Checkpoint | None) -> Iterator[TrainingLoop]:
        """The loop, ready to run. Building it changes nothing in the folder."""
        record = plan.record
        mapping = self._policy_mapping(record.players, record.shared_weights)
        config = ExperimentConfig(
            agent=dataclasses.replace(self.agent, replay=record.replay),
            options={**plan.options, **self.options},
            environment=self.environment,
            spec=self.spec,
            seed=record.seed,
            envs=record.envs,
            subprocess=self.subprocess,
            observers=self.observers,
            policy_mapping=mapping and mapping._replace(options=plan.player_options),
        )
        with (
            TrainingProgress(self.progress) as display,
            self._runner(config, checkpoint, record.actors, display) as runner,
        ):
            name = self.agent.name
            if self.sets and not is_saveable(runner.agent):
                raise UsageError(f"To be evaluated, {name} needs save() and restore(state).")
            evaluation = EvaluationPlan(
                sets=self._sets_to_evaluate(checkpoint) if is_saveable(runner.agent) else {},
                every=self.eval_every,
                episodes=record.eval_episodes,
                episode_limit=record.eval_episode_limit,
                total_steps=self.steps,
                seed=record.seed,
                agent_digest=record.agent_digest,
            )
            load = functools.partial(_load_actor, config)
            history = EvaluationHistory(self.folder, evaluation, load, display.note)
            title = f"{name} on {self.environment.name}"
            loop = TrainingLoop(self.folder, title, runner, history, display)
            if checkpoint is not None:
                loop.resume(checkpoint)
            if plan.note:
                display.say(plan.note)
            yield loop

    def _policy_mapping(
        self, stored: Mapping[str, str], shared_weights: bool
    ) -> PolicyMapping | None:
        """With the players of this call, or else the `stored` ones, which are known by name."""
        if self.players is not None:
            return PolicyMapping.of(self.spec, self.players, shared_weights)
        for agent, name in stored.items():
            if ":" not in name and name not in BUILT_IN:
                raise UsageError(f"{agent} was played by the callable {name}. Pass it again")
        return PolicyMapping.of(self.spec, stored, shared_weights)

    def _runner(
        self,
        config: ExperimentConfig,
        checkpoint: Checkpoint | None,
        actors: int | None,
        display: TrainingProgress,
    ) -> contextlib.AbstractContextManager[Runner]:
        if actors is None:
            return local_runner(config, checkpoint)
        from berus.experiments.ray.driver import ray_runner

        address = self.ray or PRIVATE
        return ray_runner(config, checkpoint, address, actors, self.refresh_steps, display.say)

    def _sets_to_evaluate(self, checkpoint: Checkpoint | None) -> Sets:
        """The named sets, or else the training environment.

        A run whose sets were callables, which are not stored, gets none while it does not train on.
        """
        former_set = _DEFAULT_SET
        if checkpoint is not None and not self.sets:
            with contextlib.suppress(UsageError, FileNotFoundError):
                former_set = read_policy(self.folder / BEST_POLICY)["score"]["set"]
        if checkpoint is not None and former_set != _DEFAULT_SET:
            if self.eval_every == 0 or checkpoint.steps >= self.steps:
                return {}
            warnings.warn(
                f"{self.folder} was evaluated on {former_set!r}, which was not stored. Unless you "
                "name that set again, the training environment picks the best policy from now on.",
                stacklevel=2,
            )
        return self.sets or {_DEFAULT_SET: [self.environment]}


def evaluation_sets(given: Mapping[str, Any]) -> Sets:
    """The argument `eval_sets`, checked, with a list of sources for each name."""
    if not isinstance(given, Mapping):
        raise UsageError(f"eval_sets is {given!r}, but it must map names to environments.")
    sets = {}
    for name, members in given.items():
        listed = members if isinstance(members, list | tuple) else [members]
        if not listed:
            raise UsageError(f"The evaluation set {name!r} has no environments.")
        sets[str(name)] = [EnvironmentSource.of(member) for member in listed]
    return sets


def checked_spec(training: EnvironmentSource, sets: Sets) -> EnvironmentSpec:
    """The training environment's spec. A set that does not fit is refused now, not after hours."""
    with contextlib.closing(training(0)) as environment:
        spec = make_environment_spec(environment)
    for source in (source for members in sets.values() for source in members):
        if source is not training:
            with contextlib.closing(source(0)) as environment:
                check_same_spec(
                    source.name, make_environment_spec(environment), describe_spec(spec)
                )
    return spec


def _backend(agent: AgentSource, asked: str | None, actors: int | None, ray: str | None) -> str:
    """The back end of the run, after checking that the agent can have `actors`."""
    if actors is None:
        if ray is not None:
            raise UsageError("--ray says where actors run. Add --actors N, or leave it out.")
        check_backend(asked or "embedded")
        return asked or "embedded"
    check_ray(ray or PRIVATE)
    if (definition := agent.definition()) is None:
        raise UsageError(
            f"{agent.name} is a factory, whose acting and learning cannot be taken apart. "
            "--actors needs a built-in agent or an AgentDefinition."
        )
    if definition.sends_gradients:
        return "embedded"
    if asked not in (None, "reverb"):
        raise UsageError(f"Actors share their table through Reverb. Leave out --replay {asked}.")
    check_backend("reverb")
    return "reverb"


def _load_actor(
    config: ExperimentConfig, saved: Mapping[str, Any], seed: int
) -> contextlib.AbstractContextManager[Actor]:
    def source(agent: Any, _: str | None) -> AgentSource:
        mapping = config.policy_mapping
        return mapping.players.get(agent, config.agent) if mapping else config.agent

    return load_actor(saved, config.spec, seed, config.options, source)
