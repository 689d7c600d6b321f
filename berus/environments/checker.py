"""Plays an environment at random, and finds where it breaks dm_env's rules or its own specs."""

import contextlib
import copy
import dataclasses
import reprlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NoReturn

import dm_env
import numpy as np

from berus.config import Count, Natural, Positive, checked
from berus.environments.conformance import (
    Problem,
    gymnasium_problems,
    spec_problems,
    value_problems,
)
from berus.environments.guarded_calls import Timeout, location, time_limit
from berus.environments.legal_play import LegalPlay
from berus.environments.source import EnvironmentLike, EnvironmentSource
from berus.errors import Mismatch, UsageError
from berus.layout import named_leaves
from berus.masks import spec_with_mask
from berus.readings import checked_readings, readings_of, with_readings
from berus.specs import EnvironmentSpec
from berus.wrappers import GymWrapper, PettingZooWrapper
from berus.wrappers.base import layers
from berus.wrappers.gym import note_on_text

_FIELDS = ("observation", "action", "reward", "discount")
_REPLAYED_STEPS = 100


@dataclasses.dataclass
class Finding:
    """One thing that is wrong with one field, as it was first seen."""

    field: str
    text: str
    when: str
    count: int = 1

    def __str__(self) -> str:
        often = f"; {self.count:,} times in all" if self.count > 1 else ""
        return f"{self.field} {self.text}" + (f" ({self.when}{often})" if self.when else "")


@dataclasses.dataclass
class CheckResult:
    """What `check` found. Warnings are about what dm_env allows but training suffers from."""

    faults: list[Finding] = dataclasses.field(default_factory=list)
    warnings: list[Finding] = dataclasses.field(default_factory=list)
    specs: dict[str, Any] = dataclasses.field(default_factory=dict)
    """As an agent gets them, so with any mask that is added to the observation."""
    readings: dict[str, str] = dataclasses.field(default_factory=dict)
    """How the built-in networks read each field, by its path."""
    notes: list[str] = dataclasses.field(default_factory=list)
    steps: int = 0
    terminated: int = 0
    truncated: int = 0


def check(
    environment: EnvironmentLike,
    *,
    seed: int = 0,
    steps: int = 3000,
    seconds: float = 30,
    read: Mapping[str, str] | None = None,
) -> CheckResult:
    """Takes up to `steps` random legal actions in the environment with this name or factory.

    Play stops after `seconds`. A single call that takes as long is a fault; it is interrupted
    where there are alarm signals, which is in the main thread on Linux and macOS. `read` is as
    in `berus.train`.
    """
    checker = _Checker(
        EnvironmentSource.of(environment, portable=False),
        checked("seed", seed, Natural),
        checked("seconds", seconds, Positive),
        read or {},
    )
    with contextlib.suppress(_CannotGoOn):
        checker.run(checked("steps", steps, Count))
    checker.describe_readings()
    return checker.result


class _CannotGoOn(Exception):
    """A fault, already recorded, after which nothing more can be learnt."""


class _Checker:
    def __init__(
        self, source: EnvironmentSource, seed: int, seconds: float, read: Mapping[str, str]
    ) -> None:
        self.result = CheckResult()
        self._read = read
        self._player: LegalPlay | None = None
        self._source, self._seed, self._seconds = source, seed, seconds
        self._random = np.random.default_rng(seed)
        self._seen: dict[tuple[str, str], Finding] = {}
        self._when = ""
        self._first_steps: list[tuple[Any, Any]] = []
        """The first actions, each with a copy of the timestep that it led to."""

    def run(self, steps: int) -> None:
        with self._made() as environment:
            self._read_specs(environment)
            self._play(environment, steps)
            self._when = ""
            self._inspect_layers(environment)
        if not self.result.faults:
            with self._made() as environment:
                self._replay(environment)
        with self._made() as environment:
            self._when = "step() before any reset()"
            self._expect_first(self._step(environment, self._action()))

    def describe_readings(self) -> None:
        result, player = self.result, self._player
        if player is None or "observation" not in result.specs:
            return
        if player.source:
            result.notes.append(f"Actions keep to the mask in {player.source}.")
        if player.is_separate:
            result.specs["observation"] = spec_with_mask(*self._spec()[:2])
        spec = self._spec()
        result.readings = readings_of(with_readings(spec, checked_readings(spec, self._read)))

    def _spec(self) -> EnvironmentSpec:
        specs = self.result.specs
        return EnvironmentSpec(specs.get("observation", ()), specs["action"], None, None)

    def _inspect_layers(self, environment: dm_env.Environment) -> None:
        assert self._player is not None
        for problem in self._player.unused_masks():
            self._record(self.result.warnings, problem)
        if any(
            isinstance(x, PettingZooWrapper) and x.pays_through_last for x in layers(environment)
        ):
            self._warn(
                "reward",
                "shows only in last(), and never in the game's `rewards`. berus pays it at the "
                "agent's next turn, so a step limit may cut it off. Fill in `rewards`.",
            )

    @contextlib.contextmanager
    def _made(self) -> Iterator[dm_env.Environment]:
        environment = self._call(self._source.name, self._source, self._seed, mistakes=UsageError)
        try:
            yield environment
        finally:
            self._when = ""
            if hasattr(environment, "close"):
                with contextlib.suppress(_CannotGoOn):
                    self._call("close()", environment.close)

    def _read_specs(self, environment: dm_env.Environment) -> None:
        for field in _FIELDS:
            name = f"{field}_spec"
            with contextlib.suppress(_CannotGoOn):
                spec = self._call(f"{name}()", lambda name: getattr(environment, name)(), name)
                if not self._faults(spec_problems(spec, f"{name}()")):
                    self.result.specs[field] = spec
        if "action" not in self.result.specs:
            raise _CannotGoOn
        for layer in layers(environment):
            if isinstance(layer, GymWrapper) and layer.left_out:
                self.result.notes.append(note_on_text(layer.left_out))
        self._player = LegalPlay(self._spec(), self._random)

    def _play(self, environment: dm_env.Environment, steps: int) -> None:
        result, deadline = self.result, time.monotonic() + self._seconds
        self._when = "the first reset()"
        timestep = self._reset(environment)
        self._expect_first(timestep)
        self._first_steps.append((None, kept := _leaves(**timestep._asdict())))
        episode, length = 1, 0
        while timestep.last() or (result.steps < steps and time.monotonic() < deadline):
            action, earlier = self._action(), timestep
            restarts = earlier.last() and length > 0
            self._when = f"episode {episode}, step {length + 1}"
            if restarts:
                self._when = f"step() after the last timestep of episode {episode}"
            timestep = self._step(environment, action)
            self._check_not_overwritten(earlier, kept)
            kept = _leaves(**timestep._asdict())
            if len(self._first_steps) <= _REPLAYED_STEPS:
                self._first_steps.append((action, kept))
            if restarts:
                self._expect_first(timestep)
                if not timestep.first():
                    self._expect_first(timestep := self._reset(environment))
                    kept = _leaves(**timestep._asdict())
                episode, length = episode + 1, 0
                if timestep.last():
                    break
            else:
                self._expect_transition(timestep)
                result.steps, length = result.steps + 1, length + 1

        self._when = ""
        if result.terminated + result.truncated == 0:
            self._warn(
                "episodes",
                f"did not end in {result.steps:,} random steps, so their ends were not checked. If "
                "they can go on for ever, add berus.wrappers.StepLimitWrapper.",
            )
        self._when = "reset() in the middle of an episode"
        self._step(environment, self._action())
        self._expect_first(self._reset(environment))

    def _replay(self, environment: dm_env.Environment) -> None:
        for number, (action, original) in enumerate(self._first_steps):
            again = self._step(environment, action) if number else self._reset(environment)
            if field := next(_differences(original, _leaves(**again._asdict())), None):
                self._when = f"timestep {number}"
                self._warn(
                    field,
                    "differs between two environments with the same seed and actions, so runs "
                    "cannot be repeated. Make every random generator from `seed`.",
                )
                return

    def _action(self) -> Any:
        assert self._player is not None
        return self._player.action()

    def _reset(self, environment: dm_env.Environment) -> dm_env.TimeStep:
        return self._advance(environment, "reset")

    def _step(self, environment: dm_env.Environment, action: Any) -> dm_env.TimeStep:
        given = copy.deepcopy(action)
        timestep = self._advance(environment, "step", given)
        for field in _differences(_leaves(action=action), _leaves(action=given)):
            self._warn(field, "is changed in place by step(), so the wrong one is stored. Copy it.")
        return timestep

    def _advance(self, environment: Any, method: str, *arguments: Any) -> dm_env.TimeStep:
        call = f"{method}()"
        try:
            value = self._call(call, getattr(environment, method), *arguments, mistakes=Mismatch)
        except Mismatch as error:
            if not self._check_unconverted(environment) or not error.path.startswith("observation"):
                self._stop(error.path or call, error.problem)
            raise _CannotGoOn from None
        self._check_unconverted(environment)
        if not isinstance(value, dm_env.TimeStep):
            self._stop(call, f"returned {reprlib.repr(value)}; expected a dm_env.TimeStep.")
        if not isinstance(value.step_type, dm_env.StepType):
            text = f"is {reprlib.repr(value.step_type)}; expected a dm_env.StepType."
            self._faults([Problem("step_type", "type", text)])
            if np.ndim(value.step_type) or value.step_type not in list(dm_env.StepType):
                raise _CannotGoOn
        self._follow_mask(environment, value)
        return value

    def _follow_mask(self, environment: dm_env.Environment, timestep: dm_env.TimeStep) -> None:
        assert self._player is not None
        timestep = timestep._replace(step_type=dm_env.StepType(timestep.step_type))
        mask = self._call("the action mask", self._player.read, environment, timestep)
        for problem in self._player.take(mask, timestep):
            self._record(
                self.result.faults if problem.rule == "fault" else self.result.warnings, problem
            )

    def _check_unconverted(self, environment: dm_env.Environment) -> int:
        """Checks what a Gymnasium environment itself observed, and counts the faults."""
        if type(environment) is not GymWrapper:
            return 0
        spec = environment.observation_spec()
        return self._faults(
            gymnasium_problems(spec, environment.unconverted_observation, "observation")
        )

    def _expect_first(self, timestep: dm_env.TimeStep) -> None:
        if not timestep.first():
            found = dm_env.StepType(timestep.step_type).name
            text = f"is {found}; expected FIRST, because this call must start a new episode."
            self._faults([Problem("step_type", self._when.rstrip("0123456789"), text)])
            return
        for field in ("reward", "discount"):
            if (value := getattr(timestep, field)) is not None:
                text = f"is {reprlib.repr(value)}; a FIRST timestep has None. Use dm_env.restart."
                self._faults([Problem(field, "first", text)])
        self._compare(timestep, "observation")

    def _expect_transition(self, timestep: dm_env.TimeStep) -> None:
        if timestep.first():
            text = "is FIRST in the middle of an episode; end each one with a LAST timestep."
            self._faults([Problem("step_type", "restart", text)])
            return
        self._compare(timestep, "observation", "reward", "discount")
        discounts = _leaves(discount=timestep.discount)
        for field, array in discounts.items():
            if (field, "bounds") not in self._seen and ((array < 0) | (array > 1)).any():
                self._faults([Problem(field, "range", f"is {array}; a discount lies in [0, 1].")])
        if timestep.last() and any(array.any() for array in discounts.values()):
            self.result.truncated += 1
        elif timestep.last():
            self.result.terminated += 1

    def _compare(self, timestep: dm_env.TimeStep, *fields: str) -> None:
        for field in fields:
            if field in self.result.specs:
                spec = self.result.specs[field]
                self._faults(value_problems(spec, getattr(timestep, field), field))

    def _check_not_overwritten(self, timestep: dm_env.TimeStep, kept: dict[str, Any]) -> None:
        for field in _differences(kept, _leaves(**timestep._asdict())):
            self._warn(
                field,
                "is overwritten by the next step(), which spoils it for an agent that keeps it. "
                "Return a copy.",
            )

    def _call(
        self, name: str, function: Callable[..., Any], *arguments: Any, mistakes: Any = ()
    ) -> Any:
        """Runs the environment's own code. Whatever it raises is a fault, but for `mistakes`."""
        try:
            with time_limit(self._seconds):
                return function(*arguments)
        except Timeout as error:
            self._stop(name, f"was stopped after {self._seconds:g} s{location(error)}.")
        except mistakes:
            raise
        except (Exception, SystemExit) as error:
            self._stop(name, f"raised {type(error).__name__}{location(error)}: {error}")

    def _stop(self, field: str, text: str) -> NoReturn:
        self._faults([Problem(field, "call", text)])
        raise _CannotGoOn

    def _faults(self, problems: Iterable[Problem]) -> int:
        """Records `problems`, and returns their number."""
        return len([self._record(self.result.faults, problem) for problem in problems])

    def _warn(self, field: str, text: str) -> None:
        self._record(self.result.warnings, Problem(field, text, text))

    def _record(self, findings: list[Finding], problem: Problem) -> Finding:
        key = problem.field, problem.rule
        if key in self._seen:
            self._seen[key].count += 1
        else:
            self._seen[key] = Finding(problem.field, problem.text, self._when)
            findings.append(self._seen[key])
        return self._seen[key]


def _leaves(**nests: Any) -> dict[str, Any]:
    """Copies of the arrays of numbers in `nests`, by path. Other leaves are left out."""
    arrays = {}
    for name, nest in nests.items():
        with contextlib.suppress(ValueError, TypeError, RuntimeError):
            for path, leaf in named_leaves(nest, name):
                if (array := np.asarray(leaf)).dtype.kind in "biuf":
                    arrays[path] = array.copy()
    return arrays


def _differences(before: dict[str, Any], after: dict[str, Any]) -> Iterator[str]:
    for path, array in before.items():
        if path not in after or array.tobytes() != after[path].tobytes():
            yield path
