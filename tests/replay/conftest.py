"""Runs a test on both back ends and over Ray, with short ways to fill a table and read it."""

import contextlib
import functools
import importlib.util
import subprocess
import sys
import textwrap
from pathlib import Path

import dm_env
import numpy as np
import pytest

from berus import adders, replay
from berus.replay.base import checked_prefill, checked_tables


@pytest.fixture
def needs_reverb():
    if importlib.util.find_spec("reverb") is None:
        pytest.skip("Reverb is not installed")


@pytest.fixture(params=["embedded", "reverb"])
def backend(request):
    if request.param == "reverb":
        request.getfixturevalue("needs_reverb")
    return request.param


@pytest.fixture(scope="module")
def idle_servers():
    """A private Ray, and a list of its replay servers that no test is using."""
    pytest.importorskip("ray")
    from berus.experiments.ray import session

    with session.session(session.PRIVATE, 1):
        yield []


@pytest.fixture
def make_on_ray(idle_servers):
    """Like `make_replay`, by the route that `--actors` takes. A server is slow to start."""
    from berus.experiments.ray import replay_server

    used = []

    def make(tables, timeout, restore=None, **options):
        tables = checked_tables(tables, lambda *_: None)
        if "prefill" in options:  # An iterator cannot be sent.
            options["prefill"] = checked_prefill(tables, options["prefill"], restore)
        server = idle_servers.pop() if idle_servers else replay_server.spawn_server("embedded", 8)
        used.append(server)
        if restore is not None:
            replay_server.upload(server, Path(restore))
        made = replay_server.start_server(server, tables, **options).connect(tables, timeout)
        made.save = lambda path: (made.flush(), replay_server.download(server, Path(path), ()))
        return made

    yield make
    idle_servers.extend(used)


ON_RAY = pytest.param("ray", marks=[pytest.mark.long, pytest.mark.xdist_group("replay on ray")])


@pytest.fixture(params=["embedded", "reverb", ON_RAY])
def route(request):
    if request.param == "reverb":
        request.getfixturevalue("needs_reverb")
    return request.param


@pytest.fixture
def make(route, request):
    """`make_replay` on the route under test. Its replays are closed afterwards."""
    if route == "ray":
        make_replay = request.getfixturevalue("make_on_ray")
    else:
        make_replay = functools.partial(replay.make_replay, backend=route)
    with contextlib.ExitStack() as stack:
        yield lambda tables, timeout=20, **options: stack.enter_context(
            make_replay(tables, timeout=timeout, **options)
        )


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
