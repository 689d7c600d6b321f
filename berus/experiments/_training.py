"""The course of a training run: acting, logging, evaluating and saving, each when it is due."""

import contextlib
import functools
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from berus.agents._checkpoint import Checkpoint
from berus.agents._saved_policy import BEST_POLICY, LAST_POLICY, read_policy, write_policy
from berus.experiments._crew import Crew
from berus.experiments._evaluation import EvaluationPlan, Scores, describe_spec
from berus.experiments._progress import TrainingProgress
from berus.experiments._training_folder import checkpoint_folder
from berus.experiments._training_logs import TrainingLogs
from berus.loggers import Counter

_LOG_EVERY = 1000


class Training:
    def __init__(
        self, folder: Path, title: str, crew: Crew, plan: EvaluationPlan, display: TrainingProgress
    ) -> None:
        self._folder = folder
        self._title = title
        self._crew = crew
        self._plan = plan
        self._display = display
        self._counter = Counter()
        self._latest: Scores = {}
        """The evaluation of each set, if there was one of the present weights."""
        self._best: dict[str, Any] | None = None

    @property
    def _steps(self) -> int:
        return int(self._counter.get_counts().get("steps", 0))

    def resume(self, checkpoint: Checkpoint) -> None:
        state = checkpoint.state["training"]
        self._counter.increment(**state["counts"])
        self._latest = state["evaluation"]
        self._crew.restore_wrappers(state["wrappers"])
        if (self._folder / BEST_POLICY).exists():
            self._best = read_policy(self._folder / BEST_POLICY)["score"]
        self._display.note(f"Resuming from step {self._steps:,}.")

    def start_from(self, checkpoint: Checkpoint) -> None:
        """Takes another run's weights, and the normalisers that they were trained with."""
        self._crew.learning.take_weights(checkpoint)
        wrappers = checkpoint.state.get("training", {}).get("wrappers", [[]])[0]
        if wrappers:
            self._crew.restore_wrappers([wrappers])

    def write_checkpoint(self) -> None:
        state = {
            "counts": self._counter.get_counts(),
            "evaluation": self._latest,
            "wrappers": self._crew.save_wrappers(),
        }
        self._crew.learning.write_checkpoint(checkpoint_folder(self._folder), {"training": state})
        if self._crew.learning.saveable and self._steps:
            write_policy(self._folder / LAST_POLICY, self._policy())

    def run(self, total: int, checkpoint_seconds: float) -> dict[str, Any]:
        logs = TrainingLogs(self._folder, self._steps, self._crew.learning.scored)
        with contextlib.closing(logs):
            self._crew.begin(self._counter, logs, total)
            if self._steps < total:
                self._display.start(self._steps, total)
                self._train(logs, total, checkpoint_seconds)
            elif self._plan.every and not self._latest:  # As after Ctrl-C in the last evaluation.
                self._evaluate(logs, stop=lambda: False)
                self.write_checkpoint()
                logs.plot(self._title, self._steps)
            return {
                "steps": self._steps,
                "episodes": self._counter.get_counts().get("episodes", 0),
                "recent_return": logs.recent_return,
                "evaluation": self._latest,
                "best": self._best,
            }

    def _train(self, logs: TrainingLogs, total: int, period: float) -> None:
        every, steps = self._plan.every, self._steps
        saved_at, logged_steps, busy = time.monotonic(), steps, 0.0
        with _deferred_interrupt() as interrupted:
            while steps < total:
                log_at, evaluate_at = (
                    min(total, (steps // n + 1) * n) for n in (_LOG_EVERY, every or total)
                )
                began = time.perf_counter()
                steps += self._crew.advance(min(log_at, evaluate_at) - steps, interrupted.is_set)
                busy, self._latest = busy + time.perf_counter() - began, {}
                self._display.advance(steps, logs.recent_return)
                if steps >= log_at:
                    logs.write_progress(
                        steps, (steps - logged_steps) / busy, self._crew.learning.metrics()
                    )
                    logged_steps, busy = steps, 0.0
                if every and steps >= evaluate_at:
                    self._evaluate(logs, stop=interrupted.is_set)
                stopping = interrupted.is_set()
                if stopping or steps >= total or time.monotonic() - saved_at >= period:
                    self.write_checkpoint()
                    logs.plot(self._title, steps)
                    saved_at = time.monotonic()
                if stopping:
                    raise KeyboardInterrupt

    def _evaluate(self, logs: TrainingLogs, stop: Callable[[], bool]) -> None:
        steps, policy = self._steps, functools.cache(self._policy)

        def record(scores: Scores) -> None:
            self._latest = scores if steps == self._steps else {}
            for name, result in scores.items():
                logs.write_evaluation(steps, name, result)
            means = (f"{name} {result['mean_return']:.4g}" for name, result in scores.items())
            self._display.note(f"step {steps:,}: mean return {', '.join(means)}")
            name, result = next(iter(scores.items()))
            best = self._best
            if best is None or best["set"] != name or result["mean_return"] >= best["mean_return"]:
                self._best = {"set": name, "steps": steps, "mean_return": result["mean_return"]}
                write_policy(self._folder / BEST_POLICY, {**policy(), "score": self._best})

        self._crew.evaluate(self._plan, policy, record, stop)

    def _policy(self) -> dict[str, Any]:
        return {
            **self._crew.learning.export_policy(),
            "steps": self._steps,
            "trained_on": describe_spec(self._crew.spec),
            "wrappers": self._crew.save_wrappers()[0],
        }


@contextlib.contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """The first Ctrl-C only sets the event, so that a step can end cleanly. The second raises."""
    event = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield event
        return

    def defer(*_: object) -> None:
        event.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, defer)
    try:
        yield event
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
