import dm_env
import numpy as np
import pytest
from dm_env import specs

import berus
from berus import adders, loggers, loops
from berus.environments import VectorEnvironment


@pytest.fixture
def clocks():
    """Makes a vector whose environments count to the given lengths, and pay the action."""

    class Clock(dm_env.Environment):
        def reset(self):
            self.time = 0
            return dm_env.restart(0)

        def step(self, action):
            self.time += 1
            if self.time == self.length:
                return dm_env.truncation(float(action), self.time)
            return dm_env.transition(float(action), self.time, discount=0.0)

        def get_info(self):
            return {"ticks": self.time, "note": "text"}

        def observation_spec(self):
            return specs.Array((), int)

        def action_spec(self):
            return specs.Array((), int)

    def make(*lengths, **options):
        vector = VectorEnvironment(lambda seed: Clock(), len(lengths), **options)
        vector.call(lambda clock, length: setattr(clock, "length", length), lengths)
        return vector

    return make


class Tape(adders.Adder):
    def __init__(self):
        self.calls = []

    def add_first(self, timestep):
        self.calls.append("first")

    def add(self, action, next_timestep, extras=()):
        self.calls.append((action, next_timestep.observation, *extras))

    def reset(self):
        self.calls.append("reset")


def make_loop(vector, **options):
    tapes, logger, counter = [Tape() for _ in vector], loggers.InMemoryLogger(), loggers.Counter()
    actor = loops.BatchedActor(lambda times: times + 10, tapes)
    return berus.VectorLoop(vector, actor, counter, logger, **options), tapes, logger.data, counter


def test_each_adder_gets_its_own_episodes_and_no_reset(clocks):
    loop, tapes, rows, counter = make_loop(clocks(2, 3))
    assert loop.run(num_steps=9) == 10
    two, three = ["first", (10, 1), (11, 2)], ["first", (10, 1), (11, 2), (12, 3)]
    assert [tape.calls for tape in tapes] == [two + two + two[:2], three + three[:3]]
    keys = "environment", "episode_length", "episode_return", "episodes", "steps"
    table = [[row[key] for key in keys] for row in rows]
    assert table == [[0, 2, 21, 1, 4], [1, 3, 33, 2, 6], [0, 2, 21, 3, 8]]
    assert counter.get_counts() == {"episodes": 3, "steps": 10}


def test_a_later_run_goes_on_in_mid_episode(clocks):
    whole, expected, _, totals = make_loop(clocks(2, 5, 1))
    assert whole.run(num_episodes=10) == 18
    pieces, tapes, _, counter = make_loop(clocks(2, 5, 1))
    assert [pieces.run(num_steps=steps) for steps in (3, 0, 6, 9)] == [3, 0, 6, 9]
    assert [tape.calls for tape in tapes] == [tape.calls for tape in expected]
    assert counter.get_counts() == totals.get_counts() == {"episodes": 10, "steps": 18}


@pytest.mark.parametrize("apart", [False, True])
def test_each_environment_has_its_own_observers(clocks, apart):
    observers = [loops.EnvInfoObserver(), loops.ActionNormObserver()]
    with clocks(2, 3, subprocess=apart) as vector:
        loop, _, rows, _ = make_loop(vector, observers=observers)
        loop.run(num_episodes=3)
    found = [(row["ticks"], row["action_norm_avg"]) for row in rows]
    assert found == [(3, 10.5), (6, 11), (3, 10.5)]


def test_after_an_interrupt_episodes_start_afresh(clocks):
    tape, counter, interrupts = Tape(), loggers.Counter(), [KeyboardInterrupt]

    def update():
        if interrupts:
            raise interrupts.pop()

    actor = loops.BatchedActor(lambda times: ([7], (-times,)), [tape], update, has_extras=True)
    loop = berus.VectorLoop(clocks(2), actor, counter, loggers.NoOpLogger())
    with pytest.raises(KeyboardInterrupt):
        loop.run()
    assert counter.get_counts()["steps"] == 1
    loop.run(num_episodes=1)
    assert tape.calls == ["first", (7, 1, 0), "reset", "first", (7, 1, 0), (7, 2, -1)]


@pytest.mark.parametrize(("should_update", "loss"), [(True, 1.5), (False, None)])
def test_an_actor_adds_its_losses_to_the_rows(clocks, should_update, loss):
    tracker, losses, logger = loops.EpisodeTracker(count=2), iter([1, 2]), loggers.InMemoryLogger()
    actor = loops.BatchedActor(np.zeros_like, update=lambda: tracker.add_loss(next(losses)))
    berus.VectorLoop(clocks(2, 2), actor, None, logger, should_update, tracker=tracker).run(1)
    assert [row.get("loss") for row in logger.data] == [loss, loss]


def test_a_batched_actor_stacks_and_splits_nests():
    actor = loops.BatchedActor(lambda batch: {"sum": batch["x"].sum(1), "y": (batch["y"],)})
    actions = actor.select_actions([{"x": np.array([1, 2]), "y": 5}, {"x": np.ones(2), "y": 6}])
    assert actions == [{"sum": 3, "y": (5,)}, {"sum": 2, "y": (6,)}]


def test_mistakes_are_explained(clocks):
    def run(actor, **options):
        berus.VectorLoop(clocks(2, 2), actor, **options).run(1)

    for attempt, message in [
        (lambda: run(object()), "needs a VectorActor"),
        (lambda: run(loops.BatchedActor(np.argmax)), r"shape \(\), but it needs a leading axis"),
        (lambda: run(loops.BatchedActor(abs, [Tape()])), "1 adders for at least 2"),
        (lambda: run(loops.BatchedActor(abs, [Tape(), Tape(), Tape()])), "3 adders for 2"),
        (lambda: loops.BatchedActor(abs, [Tape()] * 2), "cannot share"),
        (lambda: run(loops.BatchedActor(abs), tracker=loops.EpisodeTracker()), "count=2"),
    ]:
        with pytest.raises(berus.UsageError, match=message):
            attempt()
