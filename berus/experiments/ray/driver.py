"""The actors and the evaluator of a distributed run, as the user's process sees them.

That process alone touches the run's folder. It hands out the steps in short turns, so it always
knows the totals, and an actor that dies loses only one turn.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray

from berus.agents.runtime.checkpoint import Checkpoint
from berus.experiments.evaluation import EvaluationPlan, Scores
from berus.experiments.ray import session
from berus.experiments.ray.remote_learner import RemoteLearning
from berus.experiments.ray.workers import Actor, Evaluator, Turn
from berus.experiments.runner import TURN_SECONDS, Crew, Setup, Stop, dealt
from berus.loggers import Counter, Logger
from berus.payload import Payload, user_modules
from berus.wrappers.state import save_wrappers

_LIVES = 3
"""An actor or evaluator that dies this often, with no result between, ends the run."""
_FIRST_QUOTA = 64


@contextlib.contextmanager
def ray_crew(
    setup: Setup,
    checkpoint: Checkpoint | None,
    address: str,
    actors: int,
    refresh_steps: int,
    say: Callable[[str], None],
) -> Iterator[Crew]:
    parcel = Payload(setup, user_modules())
    with (
        session.session(address, actors + 1),
        contextlib.closing(RemoteLearning(parcel, setup.agent.replay == "reverb", say)) as learning,
    ):
        learning.start(checkpoint, address != session.PRIVATE or session.has_several_nodes())
        with contextlib.closing(
            _RayCrew(setup, parcel, learning, actors, refresh_steps, say)
        ) as crew:
            yield crew


@dataclasses.dataclass
class _Seat:
    """The place of one actor, or of the evaluator, whichever process fills it now."""

    name: str
    process: Any = None
    lives: int = 0
    deaths_in_a_row: int = 0
    quota: int = 0
    """The steps that it may take in its present turn."""
    appetite: int = _FIRST_QUOTA


@dataclasses.dataclass
class _Evaluation:
    plan: Payload
    policy: dict[str, Any]
    record: Callable[[Scores], None]


class _RayCrew(Crew):
    learning: RemoteLearning

    def __init__(
        self,
        setup: Setup,
        parcel: Payload,
        learning: RemoteLearning,
        actors: int,
        refresh_steps: int,
        say: Callable[[str], None],
    ) -> None:
        self.learning, self.spec = learning, setup.spec
        self._parcel, self._refresh_steps, self._say = parcel, refresh_steps, say
        self._seats = [_Seat(f"actor {rank}") for rank in range(actors)]
        self._idle: list[int] = []
        self._judge = _Seat("the evaluator")
        self._evaluations: list[_Evaluation] = []
        """The one that is being played, and the newest that waits."""
        self._calls: dict[Any, tuple[_Seat, Callable[[Any], None], Callable[[], None]]] = {}
        """Each open call's seat, what to do with the answer, and how to fill the seat anew."""
        self._patience = session.StartTimeout("an actor", say)
        self._envs = setup.envs
        with contextlib.closing(setup.world(0)) as environment:
            self.restore_wrappers([save_wrappers(environment)])

    def save_wrappers(self) -> list[Any]:
        return list(self._wrappers)

    def restore_wrappers(self, states: Sequence[Any]) -> None:
        self._wrappers = dealt(states, len(self._seats) * self._envs)

    def begin(self, counter: Counter, logger: Logger, total: int) -> None:
        self._counter, self._logger, self._total = counter, logger, total
        self.learning.steps = counter.get_counts().get("steps", 0)
        if self.learning.steps < total:
            for rank in range(len(self._seats)):
                self._hire(rank)

    def advance(self, wanted: int, stop: Stop) -> int:
        before = self.learning.steps
        self._hand_out_turns()
        self._patience.reset() if any(s.quota for s in self._seats) else self._patience.check()
        self._listen()
        self._hand_out_turns()
        if self.learning.steps >= self._total:
            self.learning.catch_up(stop)
        return self.learning.steps - before

    def evaluate(
        self,
        plan: EvaluationPlan,
        policy: Callable[[], dict[str, Any]],
        record: Callable[[Scores], None],
        stop: Stop,
    ) -> None:
        """One that comes while another is played takes the place of any that still waits."""
        busy = bool(self._evaluations)
        self._evaluations[1:] = [_Evaluation(Payload(plan, {}), policy(), record)]
        if not busy:
            self._play_next()
        while self.learning.steps >= self._total and self._evaluations and not stop():
            self._listen()

    def close(self) -> None:
        for seat in (*self._seats, self._judge):
            if seat.process is not None:
                session.kill(seat.process)

    def _listen(self) -> None:
        self.learning.check()
        ray.wait(list(self._calls), timeout=TURN_SECONDS)
        for call in ray.wait(list(self._calls), num_returns=len(self._calls), timeout=0)[0]:
            seat, take, refill = self._calls.pop(call)
            try:
                answer = session.result(call)
            except Exception as error:
                self.learning.check(wait=True)  # Its end would be the cause of this one.
                if not isinstance(error, session.Died):
                    raise
                self._mourn(seat, error)
                refill()
            else:
                take(answer)

    def _mourn(self, seat: _Seat, death: Exception) -> None:
        session.kill(seat.process)
        seat.process, seat.quota = None, 0
        seat.deaths_in_a_row += 1
        if seat.deaths_in_a_row >= _LIVES:
            raise ConnectionError(
                f"The process of {seat.name} died {_LIVES} times in a row, so the run ends. "
                f"Ray says: {death.__cause__}"
            ) from None
        self._say(f"The process of {seat.name} died. A new one takes its place.")

    def _hire(self, rank: int) -> None:
        seat = self._seats[rank]
        seat.process, seat.lives = session.spawn(Actor, num_cpus=1), seat.lives + 1

        def start(_: None) -> None:
            call = seat.process.start.remote(
                self.learning.process,
                self.learning.address,
                (self._refresh_steps, rank, len(self._seats)),
                f"{seat.name} in life {seat.lives} from {self.learning.steps}",
                (self._wrappers[self._span(rank)], self.learning.policy_state),
            )
            self._expect(call, rank, lambda _: self._idle.append(rank))

        self._expect(seat.process.load.remote(self._parcel), rank, start)

    def _hand_out_turns(self) -> None:
        steps = self.learning.steps
        left = self._total - steps - sum(seat.quota for seat in self._seats)
        while self._idle and left > 0:
            rank = self._idle.pop(0)
            seat = self._seats[rank]
            seat.quota = min(seat.appetite, -(-left // len(self._seats)))
            left -= seat.quota
            call = seat.process.take_turn.remote(seat.quota, steps)
            self._expect(call, rank, functools.partial(self._merge, rank))

    def _expect(self, call: Any, rank: int, take: Callable[[Any], None]) -> None:
        self._calls[call] = self._seats[rank], take, lambda: self._hire(rank)

    def _merge(self, rank: int, turn: Turn) -> None:
        seat, counted = self._seats[rank], 0
        for row in turn.episodes:
            totals = self._counter.increment(episodes=1, steps=row["steps"] - counted)
            self._logger.write({**row, **totals, "actor": rank})
            counted = row["steps"]
        self.learning.steps = self._counter.increment(steps=turn.steps - counted)["steps"]
        self._wrappers[self._span(rank)] = turn.wrappers
        if rank == len(self._seats) - 1 or self.learning.policy_state is None:
            self.learning.policy_state = turn.policy  # On a ladder, the last explores least.
        seat.quota, seat.deaths_in_a_row = 0, 0
        seat.appetite = max(_FIRST_QUOTA, 2 * turn.steps)
        self._idle.append(rank)

    def _span(self, rank: int) -> slice:
        return slice(rank * self._envs, (rank + 1) * self._envs)

    def _play_next(self) -> None:
        seat, evaluation = self._judge, self._evaluations[0]
        if seat.process is None:
            # It reserves no CPU, or actors that fill the cluster would keep it out.
            seat.process = session.spawn(Evaluator, num_cpus=0)
            call = seat.process.load.remote(self._parcel)
            self._calls[call] = seat, lambda _: self._play_next(), self._play_next
            return

        def take(scores: Scores) -> None:
            seat.deaths_in_a_row = 0
            self._evaluations.pop(0).record(scores)
            if self._evaluations:
                self._play_next()

        call = seat.process.score.remote(evaluation.plan, evaluation.policy)
        self._calls[call] = seat, take, self._play_next
