"""Real processes. The environment is defined in a function, as it would be in a notebook."""

import collections
import contextlib
import gc
import os
import signal
import subprocess
import sys
import threading
import time
import traceback

import dm_env
import numpy as np
import psutil
import pytest
from dm_env import specs

from berus import UsageError
from berus.environments import VectorEnvironment, load

both_ways = pytest.mark.parametrize("apart", [False, True], ids=["in-process", "subprocess"])


@pytest.fixture
def walk():
    View = collections.namedtuple("View", "time position")

    class Walk(dm_env.Environment):
        """Episodes of random length. It reuses its arrays, and scribbles on its actions."""

        def __init__(self, seed, size=1, closed=None):
            self.seed, self._rng, self._closed = seed, np.random.default_rng(seed), closed
            self._position, self._time, self._length = np.zeros(size), 0, 0

        def reset(self):
            self._position[:], self._time, self._length = 0, 0, self._rng.integers(1, 5)
            return dm_env.restart({"view": View(0, self._position)})

        def step(self, action):
            if self._time == self._length:
                return self.reset()
            self._position += action + self._rng.random()
            action[:] = -1
            self._time += 1
            make = dm_env.termination if self._time == self._length else dm_env.transition
            return make(1.0, {"view": View(self._time, self._position)})

        def observation_spec(self):
            return {"view": View(specs.Array((), int), specs.Array(self._position.shape, float))}

        def action_spec(self):
            return specs.Array((1,), float)

        def close(self):
            if self._closed:
                (self._closed / str(self.seed)).touch()

    return Walk


def have_ended(processes):
    def is_running(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE
        return False

    deadline = time.monotonic() + 60
    while any(map(is_running, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not any(map(is_running, processes))


@both_ways
def test_each_gives_what_it_would_alone(walk, apart):
    action = np.ones(1)
    with VectorEnvironment(lambda seed: walk(seed), 2, seed=3, subprocess=apart) as vector:
        assert len(vector) == 2
        assert vector.observation_spec() == walk(0).observation_spec()
        assert vector.discount_spec() == walk(0).discount_spec()
        seeds = vector.call(lambda environment: environment.seed)
        history = [vector.reset()] + [vector.step([action] * 2) for _ in range(20)]
        assert [timestep.first() for timestep in vector.reset([-1])] == [True]
        assert vector.call(lambda environment, k: environment.seed * k, [0, 2]) == [0, 2 * seeds[1]]
        assert (vector[1].seed, vector[1].action_spec().shape) == (seeds[1], (1,))
        assert not hasattr(vector[0], "nothing")
    assert seeds == [environment.seed for environment in VectorEnvironment(walk, 2, seed=3)]
    assert action == 1
    for index, seed in enumerate(seeds):
        alone = walk(seed)
        for batch in history:
            expected = alone.step(np.ones(1))
            np.testing.assert_equal(batch[index], expected)
            assert type(batch[index].observation["view"]) is type(expected.observation["view"])
    assert any(one.last() != other.last() for one, other in history)


def test_seeds_differ_within_and_between_vectors(walk):
    seeds = [one.seed for seed in range(3) for one in VectorEnvironment(walk, 50, seed=seed)]
    assert len(set(seeds)) == 150
    assert all(type(seed) is int and 0 <= seed < 2**31 for seed in seeds)


@both_ways
def test_an_exception_arrives_with_its_traceback(walk, apart, tmp_path):
    def explode(environment, now):
        if now:
            raise KeyError("boom")

    with VectorEnvironment(lambda seed: walk(seed, 1, tmp_path), 2, subprocess=apart) as vector:
        with pytest.raises(KeyError, match="boom") as caught:
            vector.call(explode, [True, False])
        assert "in explode" in "".join(traceback.format_exception(caught.value))
        assert vector.call(lambda _, number: number, [4, 5]) == [4, 5]
    assert len(list(tmp_path.iterdir())) == 2
    vector.close()
    with pytest.raises(UsageError, match="closed"):
        vector.reset()


def test_a_worker_survives_what_cannot_be_sent_and_an_interrupt(walk, capfd):
    class Picky(Exception):
        def __init__(self, one, two):
            super().__init__(one + two)

    def explode(environment):
        raise Picky("bo", "om")

    def interrupt(environment):
        os.kill(os.getppid(), signal.SIGUSR1)
        time.sleep(1)
        return "stale"

    with VectorEnvironment(walk, 1, subprocess=True) as vector:
        with pytest.raises(RuntimeError, match="Picky: boom"):
            vector.call(explode)
        with pytest.raises(TypeError, match="lock"):
            vector.call(lambda _: threading.Lock())
        lock = threading.Lock()
        with pytest.raises(UsageError, match="function cannot be sent"):
            vector.call(lambda _: lock)
        before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
        try:
            with pytest.raises(KeyboardInterrupt):
                vector.call(interrupt)
        finally:
            signal.signal(signal.SIGUSR1, before)
        assert vector.call(lambda _: print("hello") or "fresh") == ["fresh"]
    assert capfd.readouterr() == ("", "hello\n")


def test_a_death_is_reported_though_a_fork_holds_the_pipe(walk):
    def die(environment, now):
        if now:
            if os.fork() == 0:
                time.sleep(600)
            print("last words")
            os._exit(3)

    with VectorEnvironment(walk, 2, subprocess=True) as vector:
        workers = [psutil.Process(pid) for pid in vector.call(lambda _: os.getpid())]
        with pytest.raises(RuntimeError, match=r"environment 1 died \(exit status 3\).\nlast"):
            vector.call(die, [False, True])
        with pytest.raises(RuntimeError, match="died"):
            vector.reset()
    assert not any(worker.is_running() for worker in workers)


def test_no_process_is_left_by_a_failed_start_or_a_forgotten_vector(walk):
    before = psutil.Process().children()
    with pytest.raises(ZeroDivisionError):
        VectorEnvironment(lambda seed: walk(seed) if seed % 2 else 1 / 0, 2, subprocess=True)
    VectorEnvironment(walk, 1, subprocess=True)
    gc.collect()
    assert psutil.Process().children() == before


UNGUARDED = """
import subprocess, sys, time
from berus.environments import VectorEnvironment
from berus.testing import DiscreteEnvironment

def stall(environment):
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    print("stalled")
    time.sleep(600)

VectorEnvironment(lambda seed: DiscreteEnvironment(), 1, subprocess=True).call(stall)
"""


def test_no_process_outlives_a_killed_script(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED)
    with subprocess.Popen([sys.executable, tmp_path / "script.py"], stderr=subprocess.PIPE) as run:
        try:
            assert run.stderr.readline() == b"stalled\n"
            descendants = psutil.Process(run.pid).children(recursive=True)
        finally:
            run.kill()
    assert len(descendants) == 2
    assert have_ended(descendants)


def test_mistakes_are_explained(walk):
    shared = walk(0)
    for factory, count, message in [
        (shared, 2, "expected a function"),
        (lambda seed: shared, 2, "twice"),
        (lambda seed: None, 1, "returned a NoneType"),
        (lambda seed: walk(seed, 1 + seed % 2), 2, r"observations\['view'\].position is float64"),
        (walk, 0, "count is 0"),
    ]:
        with pytest.raises(UsageError, match=message):
            VectorEnvironment(factory, count)
    with pytest.raises(UsageError, match="1 actions for 2"):
        VectorEnvironment(walk, 2).step([0])
    with pytest.raises(UsageError, match="3 arguments for 2"):
        VectorEnvironment(walk, 2).call(print, [1, 2, 3])


def test_a_class_that_only_the_worker_has_loaded_reaches_the_caller(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "far_away.py").write_text(
        "import collections, berus.testing\n"
        "View = collections.namedtuple('View', 'x')\n"
        "def make(seed):\n"
        "    environment = berus.testing.DiscreteEnvironment()\n"
        "    environment.view = View(3)\n"
        "    return environment\n"
    )
    name = f"{tmp_path}/far_away.py:make"
    with VectorEnvironment(lambda seed: load(name, seed=seed), 1, subprocess=True) as vector:
        assert vector[0].view.x == 3
