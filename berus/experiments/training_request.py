"""Combines the arguments of `train` with a stored run, and builds the training loop from both."""

import contextlib
import dataclasses
import functools
import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from berus.agents import AgentBuilder, AgentDefinition, DefinedAgent
from berus.agents.runtime.checkpoint import Checkpoint
from berus.agents.runtime.registry import BUILT_IN, check_built_in, check_spec
from berus.agents.runtime.saved_policy import BEST_POLICY, read_policy
from berus.core import Actor
from berus.errors import UsageError
from berus.experiments.agents import AgentSource, as_json, closing
from berus.experiments.environment_facts import EnvironmentFacts, check_fit, describe_spec
from berus.experiments.evaluate_run import load_actor
from berus.experiments.evaluation import EvaluationPlan
from berus.experiments.evaluation_history import EvaluationHistory
from berus.experiments.final_score import FinalScore
from berus.experiments.pool import available_cores
from berus.experiments.progress import TrainingProgress
from berus.experiments.ray.session import PRIVATE, check_ray
from berus.experiments.recordings import check_recordings
from berus.experiments.resuming import Code, Plan, Plans, plan_run
from berus.experiments.run_folder import CHECKPOINT, checkpointed_steps, stored_record
from berus.experiments.runner import ExperimentConfig, Runner, local_runner
from berus.experiments.teams import PolicyMapping, explores_in_evaluation, is_saveable
from berus.experiments.training_arguments import Sets, TrainingArguments, evaluation_sets
from berus.experiments.training_loop import TrainingLoop
from berus.masks import LEGAL_ACTIONS
from berus.readings import LEFT_OUT, checked_readings, obeys_action_mask, with_readings
from berus.replay import check_backend
from berus.run_record import RunRecord
from berus.specs import EnvironmentSpec, has_several_agents, make_environment_spec
from berus.user_code import FileCode

_DEFAULT_SET = "held_out"
_ACTORS_PER_CORE = 4


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingRequest(TrainingArguments):
    """The arguments of a run, with what making its environment has shown."""

    facts: EnvironmentFacts

    @classmethod
    def of(cls, arguments: TrainingArguments) -> "TrainingRequest":
        envs = arguments.settings["envs"]
        facts = EnvironmentFacts.of(arguments.environment, envs, arguments.subprocess)
        check_sets(facts.spec, arguments.sets)
        return cls(**vars(arguments), facts=facts)

    def check_agent_fits(self) -> None:
        """Refuses an agent that cannot take the environment. A built-in one is not imported."""
        if has_several_agents(spec := self.facts.spec):
            return
        if self.agent.code is None:
            check_built_in(self.agent.name, spec)
        elif definition := self.agent.definition():
            check_spec(definition, spec)

    def plans(self, stored: RunRecord | None) -> Plans:
        """The ways to carry it out, given the record of the run that is in the folder."""
        if stored is None and self.template is not None:
            return Plans.like(self.plan, self.template)
        plans = Plans.of(self.plan, stored)
        if stored is None or not isinstance(plans.resumed, Plan):
            return plans
        record = dataclasses.replace(plans.resumed.record, steps=self._budget(stored))
        return plans._replace(resumed=plans.resumed._replace(record=record))

    def plan(self, stored: RunRecord | None) -> Plan:
        """The plan for a new run or, given the record of a stored one, for resuming that."""
        settings = {"seed": self.seed, **self.settings, **self._environment_settings(stored)}
        settings |= self.recorded.settings(stored, settings["demonstration_share"])
        mapping = self._policy_mapping(
            stored.players if stored else {}, bool(settings["shared_weights"])
        )
        actors = settings["actors"] or (stored.actors if stored else None)
        if mapping is not None and actors:
            raise UsageError(
                "--actors is for environments with one agent. Use --envs N --subprocess."
            )
        backend = _backend(self.agent, settings["replay"], actors, self.ray)
        if settings["replay"]:
            settings["replay"] = backend
        names = {name: [member.name for member in own] for name, own in self.sets.items()}
        if all(":" in member for own in names.values() for member in own):  # None is a callable.
            settings["eval_sets"] = names or None
        players = {str(name): player for name, player in mapping.players.items()} if mapping else {}
        plan = plan_run(
            Code.of(self.agent, self.environment, players), self.options, settings, stored
        )
        check_recordings(plan.record, self.agent, has_team=mapping is not None)
        task = as_json(dataclasses.asdict(self.task)) if self.task else stored and stored.task
        own: dict[str, Any] = {"init_from": self.init_from, "steps": self.steps, "task": task}
        return plan._replace(record=dataclasses.replace(plan.record, **own))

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
            check_sets(self.facts.spec, sets)
        except UsageError as error:
            raise UsageError(f"In the stored --eval of {self.folder}: {error}") from None
        return dataclasses.replace(self, sets=sets)

    @contextlib.contextmanager
    def training_loop(
        self, plan: Plan, checkpoint: Checkpoint | None, display: TrainingProgress
    ) -> Iterator[TrainingLoop]:
        """The loop, ready to run. Building it changes nothing in the folder."""
        record = plan.record
        mapping = self._policy_mapping(record.players, record.shared_weights)
        spec = self._spec(record, checkpoint)
        config = ExperimentConfig(
            agent=dataclasses.replace(self.agent, replay=record.replay),
            options={**plan.options, **self.options},
            environment=dataclasses.replace(self.environment, action_mask=record.action_mask),
            spec=spec,
            seed=record.seed,
            envs=record.envs,
            subprocess=self.subprocess,
            observers=self.observers,
            policy_mapping=mapping and mapping._replace(options=plan.player_options),
            is_batched=self.facts.batch_size is not None,
            recordings=self.recorded.recordings(record, spec),
        )
        with self._runner(config, checkpoint, record.actors, display) as runner:
            name = self.agent.name
            if self.sets and not is_saveable(runner.agent):
                raise UsageError(f"To be evaluated, {name} needs save() and restore(state).")
            if checkpoint is None:
                runner.agent.checkpoint_state()  # What cannot be saved is refused before all else.
            sets = self._sets_to_evaluate(checkpoint) if is_saveable(runner.agent) else {}
            evaluation = EvaluationPlan(
                sets={
                    name: [dataclasses.replace(x, action_mask=record.action_mask) for x in members]
                    for name, members in sets.items()
                },
                every=self.eval_every,
                episodes=record.eval_episodes,
                episode_limit=record.eval_episode_limit,
                total_steps=self.steps,
                seed=record.seed,
                agent_digest=record.agent_digest,
                is_exploring=explores_in_evaluation(runner.agent),
            )
            load = functools.partial(_load_actor, config)
            history = EvaluationHistory(self.folder, evaluation, load, display.note)
            title = f"{name} on {self.environment.name}"
            trained_on = {
                **self.facts.for_policy_file(spec, record.action_mask),
                **self._code_place(),
            }
            final = FinalScore(self.folder, evaluation, record.final_episodes)
            loop = TrainingLoop(self.folder, title, runner, history, final, display, trained_on)
            if checkpoint is not None:
                loop.resume(checkpoint)
            if plan.note:
                display.say_of_options(plan.note)
            if checkpoint is None and (note := self._note_on_mask(record, spec)):
                display.say(note)
            yield loop

    @functools.cached_property
    def initial_checkpoint(self) -> Checkpoint | None:
        """The one that --init-from names."""
        if self.init_from is None:
            return None
        return Checkpoint.read(Path(self.init_from).expanduser() / CHECKPOINT)

    def _budget(self, stored: RunRecord) -> int:
        """The steps that were asked for, unless the stored run is beyond them already."""
        if stored.steps is not None and stored.steps <= self.steps:
            return self.steps
        taken = checkpointed_steps(self.folder) or 0
        is_beyond = taken >= self.steps + stored.envs * (stored.actors or 1)
        return min(taken, stored.steps or taken) if is_beyond else self.steps

    def _code_place(self) -> dict[str, str]:
        """Where a builder's file finds its modules, seen from the run, as both may move."""
        code, kind = self.agent.code, self.agent.definition()
        if not (isinstance(code, FileCode) and kind and issubclass(kind, AgentBuilder)):
            return {}
        try:
            home = self.home or self.folder.resolve()
            return {"agent_folder": os.path.relpath(code.path.parent, home)}
        except ValueError:  # On Windows, from one drive to another.
            return {"agent_folder": str(code.path.parent)}

    def _environment_settings(self, stored: RunRecord | None) -> dict[str, Any]:
        """The settings that follow from the environment, where the user named none."""
        envs, action_mask = self.settings["envs"], self.settings["action_mask"]
        if stored is None:
            envs = envs or self.facts.batch_size
        if action_mask is None:
            origin = stored
            if origin is None and self.init_from is not None:
                origin = stored_record(Path(self.init_from).expanduser(), "training")
            action_mask = self._takes_mask() if origin is None else origin.action_mask
        spec = self.facts.masked_spec(action_mask)
        readings = None if self.read is None else checked_readings(spec, self.read)
        return {"envs": envs, "action_mask": action_mask, "readings": readings}

    def _takes_mask(self) -> bool:
        """An agent that was not written for masks keeps the observation that it was written for."""
        if not self.facts.has_separate_mask or self.agent.code is None:
            return self.facts.has_separate_mask
        if (kind := self.agent.definition()) is None:
            with closing(self.agent.build(self.facts.spec, self.options, 0)) as actor:
                kind = type(actor.definition) if isinstance(actor, DefinedAgent) else None
        return kind is not None and kind.obeys_masks

    def _note_on_mask(self, record: RunRecord, spec: EnvironmentSpec) -> str | None:
        """For a new run that goes without the environment's mask, though nobody asked for that."""
        is_separate = self.facts.has_separate_mask and self.settings["action_mask"] is None
        is_field = obeys_action_mask(self.facts.spec) and not record.readings
        if (is_separate and not record.action_mask) or (is_field and not obeys_action_mask(spec)):
            if self.init_from:
                return f"The action mask is not obeyed, as {self.init_from} did not obey it."
            return (
                f"{self.agent.name} does not get the environment's action mask, as it may not "
                "expect one. With --action-mask, it is in the observation as legal_actions."
            )
        return None

    def _spec(self, record: RunRecord, checkpoint: Checkpoint | None) -> EnvironmentSpec:
        """The agent's spec. Stored weights keep the readings that they were trained with."""
        spec = self.facts.masked_spec(record.action_mask)
        if checkpoint is not None:
            return with_readings(spec, checkpoint.readings(spec))
        if self.initial_checkpoint is None:
            return with_readings(spec, record.readings)
        readings = self.initial_checkpoint.readings(spec)
        mask = readings.get(f"observation[{LEGAL_ACTIONS!r}]", LEFT_OUT)
        if record.action_mask and mask == LEFT_OUT and not has_several_agents(spec):
            raise UsageError(
                f"The weights of {self.init_from} were trained without an action mask, and cannot "
                "read one. Pass --no-action-mask, or leave out --init-from."
            )
        return with_readings(spec, {**readings, **record.readings})

    def _policy_mapping(
        self, stored: Mapping[str, str], shared_weights: bool
    ) -> PolicyMapping | None:
        """With the players of this call, or else the `stored` ones, which are known by name."""
        if self.players is not None:
            return PolicyMapping.of(self.facts.spec, self.players, shared_weights)
        for agent, name in stored.items():
            if ":" not in name and name not in BUILT_IN:
                raise UsageError(f"{agent} was played by the callable {name}. Pass it again")
        return PolicyMapping.of(self.facts.spec, stored, shared_weights)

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


def check_sets(spec: EnvironmentSpec, sets: Sets) -> None:
    """Refuses a set that does not fit the training environment now, and not after hours."""
    for source in (source for members in sets.values() for source in members):
        with contextlib.closing(source(0)) as environment:
            check_fit(source.name, make_environment_spec(environment), describe_spec(spec))


def _backend(agent: AgentSource, asked: str | None, actors: int | None, ray: str | None) -> str:
    """The back end of the run, after checking that the agent can have `actors`."""
    if actors is not None and _definition_for_actors(agent, ray).sends_gradients:
        return "embedded"
    check_backend(asked or "embedded")
    return asked or "embedded"


def _definition_for_actors(agent: AgentSource, ray: str | None) -> type[AgentDefinition]:
    check_ray(ray or PRIVATE)
    if (definition := agent.definition()) is None:
        raise UsageError(
            f"{agent.name} is a factory, whose acting and learning cannot be taken apart. "
            "--actors needs a built-in agent, an AgentDefinition or an AgentBuilder."
        )
    return definition


def _load_actor(
    config: ExperimentConfig, saved: Mapping[str, Any], seed: int
) -> contextlib.AbstractContextManager[Actor]:
    def source(agent: Any, _: str | None) -> AgentSource:
        mapping = config.policy_mapping
        return mapping.players.get(agent, config.agent) if mapping else config.agent

    return load_actor(saved, config.spec, seed, config.options, source, is_training=True)
