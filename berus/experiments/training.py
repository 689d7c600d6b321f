"""The course of a training run: acting, logging, evaluating and saving, each when it is due."""

import contextlib
import functools
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from berus.agents.runtime.checkpoint import Checkpoint
from berus.agents.runtime.saved_policy import LAST_POLICY, read_policy, write_policy
from berus.errors import UsageError
from berus.experiments.evaluation import describe_spec
from berus.experiments.logs import TrainingLogs
from berus.experiments.progress import TrainingProgress
from berus.experiments.run_folder import CHECKPOINT
from berus.experiments.runner import Crew
from berus.experiments.scoreboard import Scoreboard
from berus.finite import NotFinite
from berus.loggers import Counter
from berus.signals import DeferredSignals

_LOG_EVERY = 1000


class Training:
    def __init__(
        self, folder: Path, title: str, crew: Crew, scores: Scoreboard, display: TrainingProgress
    ) -> None:
        self._folder = folder
        self._title = title
        self._crew = crew
        self._scores = scores
        self._display = display
        self._counter = Counter()
        self._saved_steps = 0
        self._before_saving: Callable[[int], None] = lambda _: None

    @property
    def steps(self) -> int:
        return int(self._counter.get_counts().get("steps", 0))

    def resume(self, checkpoint: Checkpoint) -> None:
        state = checkpoint.state["training"]
        self._counter.increment(**state["counts"])
        self._saved_steps = self.steps
        self._crew.restore_wrappers(state["wrappers"])
        self._scores.restore(state, self.steps)
        self._display.note(f"Resuming from step {self.steps:,}.")

    def start_from(self, checkpoint: Checkpoint) -> None:
        """Takes another run's weights, and the normalisers that they were trained with."""
        self._crew.learning.take_weights(checkpoint)
        wrappers = checkpoint.state.get("training", {}).get("wrappers", [[]])[0]
        if wrappers:
            self._crew.restore_wrappers([wrappers])

    def write_checkpoint(self) -> None:
        state = {
            "counts": self._counter.get_counts(),
            "wrappers": self._crew.save_wrappers(),
            **self._scores.save(self.steps),
        }
        self._crew.learning.write_checkpoint(self._folder / CHECKPOINT, {"training": state})
        self._saved_steps = self.steps
        self._write_policy()

    def run(
        self, total: int, checkpoint_seconds: float, before_saving: Callable[[int], None]
    ) -> dict[str, Any]:
        """`before_saving` gets the step of the last checkpoint, when later ones are saved."""
        self._before_saving = before_saving
        logs = TrainingLogs(self._folder, self.steps, self._crew.learning.scored)
        with contextlib.closing(logs), DeferredSignals() as signals:
            self._crew.begin(self._counter, logs, total)
            try:
                if self.steps < total:
                    self._display.start(self.steps, total)
                    self._train(logs, total, checkpoint_seconds, signals)
                self._finish(logs, signals.pending)
            except Exception as error:
                if isinstance(error, NotFinite) and not error.names_step:
                    error.args = (f"After step {self.steps:,}, {error}",)
                self._rescue(logs)
                raise
            return {
                "steps": self.steps,
                "episodes": self._counter.get_counts().get("episodes", 0),
                "recent_return": logs.recent_return,
                "evaluation": self._scores.latest(self.steps),
                "best": self._scores.best,
            }

    def _train(
        self, logs: TrainingLogs, total: int, period: float, signals: DeferredSignals
    ) -> None:
        every, steps, stop = self._scores.period, self.steps, signals.pending
        saved_at, start, logged_steps, busy = time.monotonic(), steps, steps, 0.0
        while steps < total:
            log_at, evaluate_at = (
                min(total, (steps // n + 1) * n) for n in (_LOG_EVERY, every or total)
            )
            began = time.perf_counter()
            steps += self._crew.advance(min(log_at, evaluate_at) - steps, stop)
            busy += time.perf_counter() - began
            self._display.advance(steps, logs.recent_return)
            if steps >= log_at:
                rate = (steps - logged_steps) / busy
                logs.write_progress(steps, rate, self._crew.learning.metrics())
                logged_steps, busy = steps, 0.0
            is_due = every and steps >= evaluate_at
            if is_due and (steps >= total or self._scores.can_afford(steps - start)):
                self._evaluate(logs, stop)
            if (stopping := stop()) or steps >= total or time.monotonic() - saved_at >= period:
                self._save(logs)
                saved_at = time.monotonic()
            if stopping:
                signals.deliver()

    def _finish(self, logs: TrainingLogs, stop: Callable[[], bool]) -> None:
        """Makes up for what an interruption or a change of the evaluation has left undone."""
        if self._scores.period and not self._scores.is_current(self.steps, logs):
            self._evaluate(logs, stop)
            self._save(logs)
            return
        self._scores.drop_stale(self._crew, logs, stop)
        if self._steps_of_last_policy() != self.steps:
            self._write_policy()

    def _rescue(self, logs: TrainingLogs) -> None:
        """Saves after an error, unless that may have harmed the agent."""
        if self._crew.is_sound and self.steps > self._saved_steps:
            try:
                self._save(logs)
            except Exception as error:
                if self.steps > self._saved_steps:
                    warnings.warn(f"No further checkpoint could be written: {error}", stacklevel=2)

    def _save(self, logs: TrainingLogs) -> None:
        if self.steps > self._saved_steps:
            self._before_saving(self._saved_steps)
        self.write_checkpoint()
        logs.plot(self._title, self.steps)

    def _evaluate(self, logs: TrainingLogs, stop: Callable[[], bool]) -> None:
        self._scores.evaluate(self._crew, self.steps, functools.cache(self._policy), logs, stop)

    def _write_policy(self) -> None:
        if self._crew.learning.saveable and self.steps:
            write_policy(self._folder / LAST_POLICY, self._policy())

    def _steps_of_last_policy(self) -> int | None:
        with contextlib.suppress(FileNotFoundError, UsageError):
            return int(read_policy(self._folder / LAST_POLICY)["steps"])
        return None

    def _policy(self) -> dict[str, Any]:
        return {
            **self._crew.learning.export_policy(),
            "steps": self.steps,
            "trained_on": describe_spec(self._crew.spec),
            "wrappers": self._crew.save_wrappers()[0],
        }
