"""What a call of `train` names, and the run that this makes together with what is stored."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from berus.agents.runtime.checkpoint import Checkpoint
from berus.agents.runtime.saved_policy import BEST_POLICY, read_policy
from berus.core import Actor
from berus.environments.source import EnvironmentSource
from berus.errors import UsageError
from berus.experiments.agents import AgentLike, AgentSource
from berus.experiments.evaluate_run import revived
from berus.experiments.evaluation import EvaluationPlan, check_same_spec, describe_spec
from berus.experiments.pool import available_cores
from berus.experiments.progress import TrainingProgress
from berus.experiments.ray.session import PRIVATE, check_ray
from berus.experiments.resuming import Code, Plan, plan_run
from berus.experiments.runner import Crew, Setup, local_crew
from berus.experiments.scoreboard import Scoreboard
from berus.experiments.team_trainee import Lineup, make_lineup, players_named
from berus.experiments.training import Training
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
    world: EnvironmentSource
    spec: EnvironmentSpec
    steps: int
    options: Mapping[str, Any]
    settings: Mapping[str, Any]
    """Those that the record holds just as they are named."""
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
        settings = dict(self.settings)
        lineup = self._lineup(stored.players if stored else {}, bool(settings["shared_weights"]))
        actors = settings["actors"] or (stored.actors if stored else None)
        if lineup is not None and actors:
            raise UsageError(
                "--actors is for environments with one agent. Use --envs N --subprocess."
            )
        backend = _backend(self.agent, settings["replay"], actors, self.ray)
        if settings["replay"] or settings["actors"]:
            settings["replay"] = backend
        names = {name: [member.name for member in own] for name, own in self.sets.items()}
        if all(":" in member for own in names.values() for member in own):  # None is a callable.
            settings["eval_sets"] = names or None
        players = {str(name): player for name, player in lineup.players.items()} if lineup else {}
        plan = plan_run(Code.of(self.agent, self.world, players), self.options, settings, stored)
        return plan._replace(record=dataclasses.replace(plan.record, init_from=self.init_from))

    def following(self, plan: Plan) -> "TrainingRequest":
        """With the stored evaluation sets, after checking that what is stored can be had here."""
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
            checked_spec(self.world, sets)
        except UsageError as error:
            raise UsageError(f"In the stored --eval of {self.folder}: {error}") from None
        return dataclasses.replace(self, sets=sets)

    @contextlib.contextmanager
    def training(self, plan: Plan, checkpoint: Checkpoint | None) -> Iterator[Training]:
        """The run, ready to go on. Nothing in the folder has been changed."""
        record = plan.record
        lineup = self._lineup(record.players, record.shared_weights)
        setup = Setup(
            agent=dataclasses.replace(self.agent, replay=record.replay),
            options={**plan.options, **self.options},
            world=self.world,
            spec=self.spec,
            seed=record.seed,
            envs=record.envs,
            subprocess=self.subprocess,
            observers=self.observers,
            lineup=lineup and lineup._replace(options=plan.player_options),
        )
        with (
            TrainingProgress(self.progress) as display,
            self._crew(setup, checkpoint, record.actors, display) as crew,
        ):
            name = self.agent.name
            if self.sets and not crew.learning.saveable:
                raise UsageError(f"To be evaluated, {name} needs save() and restore(state).")
            evaluation = EvaluationPlan(
                sets=self._sets_after(checkpoint) if crew.learning.saveable else {},
                every=self.eval_every,
                episodes=record.eval_episodes,
                episode_limit=record.eval_episode_limit,
                total_steps=self.steps,
                seed=record.seed,
                agent_digest=record.agent_digest,
            )
            revive = functools.partial(_revive, setup)
            scores = Scoreboard(self.folder, evaluation, revive, display.note)
            training = Training(self.folder, f"{name} on {self.world.name}", crew, scores, display)
            if checkpoint is not None:
                training.resume(checkpoint)
            if plan.note:
                display.say(plan.note)
            yield training

    def _lineup(self, stored: Mapping[str, str], shared_weights: bool) -> Lineup | None:
        players = players_named(stored) if self.players is None else self.players
        return make_lineup(self.spec, players, shared_weights)

    def _crew(
        self,
        setup: Setup,
        checkpoint: Checkpoint | None,
        actors: int | None,
        display: TrainingProgress,
    ) -> contextlib.AbstractContextManager[Crew]:
        if actors is None:
            return local_crew(setup, checkpoint)
        from berus.experiments.ray.driver import ray_crew

        address = self.ray or PRIVATE
        return ray_crew(setup, checkpoint, address, actors, self.refresh_steps, display.say)

    def _sets_after(self, checkpoint: Checkpoint | None) -> Sets:
        """Empty if the run's sets are neither named nor stored, and nothing need be evaluated."""
        former = _DEFAULT_SET
        if checkpoint is not None and not self.sets:
            with contextlib.suppress(UsageError, FileNotFoundError):
                former = read_policy(self.folder / BEST_POLICY)["score"]["set"]
        if checkpoint is not None and former != _DEFAULT_SET:
            if (
                self.eval_every == 0
                or checkpoint.state["training"]["counts"]["steps"] >= self.steps
            ):
                return {}
            warnings.warn(
                f"{self.folder} was evaluated on {former!r}, which was not stored. Unless you name "
                "that set again, the training environment picks the best policy from now on.",
                stacklevel=2,
            )
        return self.sets or {_DEFAULT_SET: [self.world]}


def evaluation_sets(given: Mapping[str, Any]) -> Sets:
    if not isinstance(given, Mapping):
        raise UsageError(f"eval_sets is {given!r}, but it must map names to environments.")
    sets = {}
    for name, members in given.items():
        listed = members if isinstance(members, list | tuple) else [members]
        if not listed:
            raise UsageError(f"The evaluation set {name!r} has no environments.")
        sets[str(name)] = [EnvironmentSource.of(member) for member in listed]
    return sets


def checked_spec(world: EnvironmentSource, sets: Sets) -> EnvironmentSpec:
    """The spec of `world`. A set that does not fit it is refused now, not after hours."""
    with contextlib.closing(world(0)) as environment:
        spec = make_environment_spec(environment)
    for source in (source for members in sets.values() for source in members):
        if source is not world:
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


def _revive(
    setup: Setup, saved: Mapping[str, Any], seed: int
) -> contextlib.AbstractContextManager[Actor]:
    def source(agent: Any, _: str | None) -> AgentSource:
        return setup.lineup.players.get(agent, setup.agent) if setup.lineup else setup.agent

    return revived(saved, setup.spec, seed, setup.options, source)
