"""Runs a test on both back ends, and gives it short ways to fill a table and read it."""

import contextlib
import importlib.util
import subprocess
import sys
import textwrap

import dm_env
import numpy as np
import pytest

from berus import adders, replay


@pytest.fixture
def needs_reverb():
    if importlib.util.find_spec("reverb") is None:
        pytest.skip("Reverb is not installed")


@pytest.fixture(params=["embedded", "reverb"])
def backend(request):
    if request.param == "reverb":
        request.getfixturevalue("needs_reverb")
    return request.param


@pytest.fixture
def make(backend):
    """`make_replay` on the back end under test. Its replays are closed afterwards."""
    with contextlib.ExitStack() as stack:

        def make(tables, timeout=20, **options):
            made = replay.make_replay(tables, backend, timeout=timeout, **options)
            return stack.enter_context(made)

        yield make


class Feeder:
    """Writes one transition for each number, with that number as its action."""

    def __init__(self, client, tables=(replay.DEFAULT_PRIORITY_TABLE,)):
        self.priority = 1.0
        functions = dict.fromkeys(tables, lambda item: self.priority)
        self.adder = adders.NStepTransitionAdder(client, 1, 1.0, priority_fns=functions)
        self.adder.add_first(dm_env.restart(np.zeros(2, np.float32)))

    def __call__(self, numbers, priorities=None):
        for index, number in enumerate(numbers):
            self.priority = 1.0 if priorities is None else priorities[index]
            self.adder.add(number, dm_env.transition(0.0, np.full(2, number, np.float32)))
        return self


@pytest.fixture
def feeder():
    return Feeder


@pytest.fixture
def play():
    """Plays an episode whose observations count up from `first`. Each action is one more."""

    def play(adder, first, actions, observe=np.float32):
        adder.add_first(dm_env.restart(observe(first)))
        for number in range(first + 1, first + actions + 1):
            step = dm_env.termination if number == first + actions else dm_env.transition
            adder.add(number, step(1.0, observe(number)))

    return play


@pytest.fixture
def python():
    """Starts a script in a process of its own, which is killed if it outlives the test."""
    started = []

    def start(script, *arguments, **options):
        command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        started.append(subprocess.Popen(command, text=True, **pipes, **options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
