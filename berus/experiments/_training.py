"""The course of a training run: acting, logging, evaluating and saving, each when it is due."""

import contextlib
import dataclasses
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from berus.agents._checkpoint import Checkpoint
from berus.agents._saved_policy import BEST_POLICY, LAST_POLICY, read_policy, write_policy
from berus.environments import VectorEnvironment
from berus.environments._bsuite import stream_seed
from berus.environments._source import EnvironmentSource
from berus.experiments._evaluation import (
    describe_spec,
    global_generators_kept,
    held_out,
    play,
    summary,
)
from berus.experiments._progress import TrainingProgress
from berus.experiments._trainee import Trainee
from berus.experiments._training_folder import checkpoint_folder
from berus.experiments._training_logs import TrainingLogs
from berus.loggers import Counter
from berus.loops import EnvLoopObserver, VectorLoop
from berus.specs import make_environment_spec
from berus.wrappers._state import restore_wrappers, save_wrappers

_LOG_EVERY = 1000
_TURN_SECONDS = 0.2
"""About how long the loop runs between looks at the clock and at Ctrl-C."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluationPlan:
    sets: Mapping[str, Sequence[EnvironmentSource]]
    every: int
    episodes: int
    episode_limit: int
    seed: int


class Training:
    def __init__(
        self,
        folder: Path,
        title: str,
        trainee: Trainee,
        environments: VectorEnvironment,
        plan: EvaluationPlan,
        display: TrainingProgress,
    ) -> None:
        self._folder = folder
        self._title = title
        self._trainee = trainee
        self._environments = environments
        self._plan = plan
        self._display = display
        self._counter = Counter()
        self._latest: dict[str, Any] = {}
        """The evaluation of each set, if there was one of the present weights."""
        self._best: dict[str, Any] | None = None

    @property
    def _steps(self) -> int:
        return int(self._counter.get_counts().get("steps", 0))

    def resume(self, checkpoint: Checkpoint) -> None:
        state = checkpoint.state["training"]
        self._counter.increment(**state["counts"])
        self._latest = state["evaluation"]
        self._environments.call(restore_wrappers, state["wrappers"])
        if (self._folder / BEST_POLICY).exists():
            self._best = read_policy(self._folder / BEST_POLICY)["score"]
        self._display.note(f"Resuming from step {self._steps:,}.")

    def start_from(self, checkpoint: Checkpoint) -> None:
        """Takes another run's weights, and the normalisers that they were trained with."""
        self._trainee.take_weights(checkpoint)
        wrappers = checkpoint.state.get("training", {}).get("wrappers", [[]])[0]
        if wrappers:
            self._environments.call(restore_wrappers, [wrappers] * len(self._environments))

    def write_checkpoint(self) -> None:
        state = {
            "counts": self._counter.get_counts(),
            "evaluation": self._latest,
            "wrappers": self._environments.call(save_wrappers),
        }
        self._trainee.write_checkpoint(checkpoint_folder(self._folder), {"training": state})
        if self._trainee.saveable and self._steps:
            self._write_policy(LAST_POLICY)

    def run(
        self,
        total: int,
        checkpoint_seconds: float,
        observers: Callable[[], Sequence[EnvLoopObserver]] | None,
    ) -> dict[str, Any]:
        with contextlib.closing(TrainingLogs(self._folder, self._steps)) as logs:
            if self._steps < total:
                loop = VectorLoop(
                    self._environments,
                    self._trainee.actor,
                    self._counter,
                    logs,
                    observers=observers or (),
                )
                self._display.start(self._steps, total)
                self._train(loop, logs, total, checkpoint_seconds)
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

    def _train(self, loop: VectorLoop, logs: TrainingLogs, total: int, period: float) -> None:
        every, steps, turn = self._plan.every, self._steps, 1
        saved_at, logged_steps, busy = time.monotonic(), steps, 0.0
        with _deferred_interrupt() as interrupted:
            while steps < total:
                log_at, evaluate_at = (
                    min(total, (steps // n + 1) * n) for n in (_LOG_EVERY, every or total)
                )
                began = time.perf_counter()
                done = loop.run(num_steps=min(turn, log_at - steps, evaluate_at - steps))
                seconds = time.perf_counter() - began
                steps, busy, self._latest = steps + done, busy + seconds, {}
                turn = max(1, min(2 * turn, _LOG_EVERY, int(done * _TURN_SECONDS / seconds)))
                self._display.advance(steps, logs.recent_return)
                if steps >= log_at:
                    logs.write_progress(
                        steps, (steps - logged_steps) / busy, self._trainee.metrics()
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
        """Every evaluation plays the same held-out seeds, so that their scores can be compared."""
        plan, steps = self._plan, self._steps
        wrappers = self._environments.call(save_wrappers)[0]
        outcomes: dict[str, list[tuple[float, int]]] = {name: [] for name in plan.sets}
        for name, sources in plan.sets.items():
            for number, source in enumerate(sources):
                purpose = f"evaluation {name} {number}"
                actor_seed = stream_seed(plan.seed, purpose, "agent")
                with (
                    global_generators_kept(),
                    self._trainee.evaluation_actor(actor_seed) as actor,
                    held_out(source, plan.seed, purpose, wrappers) as world,
                ):
                    played = play(actor, world, plan.episodes, plan.episode_limit, stop=stop)
                if len(played) < plan.episodes:
                    return
                outcomes[name] += played
        self._latest = {name: summary(played) for name, played in outcomes.items()}
        for name, result in self._latest.items():
            logs.write_evaluation(steps, name, result)
        scores = (f"{name} {result['mean_return']:.4g}" for name, result in self._latest.items())
        self._display.note(f"step {steps:,}: mean return {', '.join(scores)}")
        name, result = next(iter(self._latest.items()))
        best = self._best
        if best is None or best["set"] != name or result["mean_return"] >= best["mean_return"]:
            self._best = {"set": name, "steps": steps, "mean_return": result["mean_return"]}
            self._write_policy(BEST_POLICY, score=self._best)

    def _write_policy(self, name: str, **notes: Any) -> None:
        saved = {
            **self._trainee.export_policy(),
            "steps": self._steps,
            "trained_on": describe_spec(make_environment_spec(self._environments)),
            "wrappers": self._environments.call(save_wrappers)[0],
        }
        write_policy(self._folder / name, {**saved, **notes})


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
