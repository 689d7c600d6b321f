import contextlib
import sys
import textwrap
import time

import psutil
import pytest

AGENT = """
import os, pathlib, subprocess, sys, time
import numpy as np

class Uniform:
    def __init__(self, spec, seed):
        self.n, self.rng = spec.actions.num_values, np.random.default_rng(seed)
    def select_action(self, observation):
        return self.rng.integers(self.n)
    def observe_first(self, timestep): pass
    def observe(self, action, next_timestep): pass
    def update(self, wait=False): pass
"""


@pytest.fixture
def agent_file(tmp_path):
    """Writes a file with a `Uniform` actor and `code`, and returns `file.py:name`."""

    def write(code="", name="Uniform"):
        path = tmp_path / "my_agent.py"
        path.write_text(AGENT + textwrap.dedent(code))
        return f"{path}:{name}"

    return write


@pytest.fixture
def results():
    """Gives the bytes of each CSV file in a folder, by id as the file names spell it."""
    return lambda folder: {
        path.stem.removeprefix("bsuite_id_-_"): path.read_bytes() for path in folder.glob("*.csv")
    }


class Command:
    """A `berus` command in the background, and every process that it has been seen to start."""

    def __init__(self, folder, words, prefix):
        self._log = folder / f"output-{time.monotonic_ns()}.txt"
        self._seen = set()
        with self._log.open("w") as log:
            self._process = psutil.Popen(
                [*prefix, sys.executable, "-m", "berus", *words],
                cwd=folder,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.pid = self._process.pid

    def output(self):
        return self._log.read_text()

    def descendants(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            self._seen.update(self._process.children(recursive=True))
        return [process for process in self._seen if _is_running(process)]

    def named(self, title):
        return [p for p in self.descendants() if " ".join(p.cmdline()).startswith(title)]

    def wait_until(self, condition):
        while not condition():
            assert self._process.poll() is None or condition(), self.output()
            self.descendants()
            time.sleep(0.2)

    def finish(self, traceback=False):
        """Its exit status, after checking that it left no process."""
        self.wait_until(lambda: self._process.poll() is not None)
        deadline = time.monotonic() + 20
        while left := self.descendants():
            assert time.monotonic() < deadline, left
            time.sleep(0.2)
        assert ("Traceback" in self.output()) == traceback, self.output()
        return self._process.returncode

    def kill(self):
        for process in [*self.descendants(), self._process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()


def _is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def launch(tmp_path):
    with contextlib.ExitStack() as stack:

        def launch(*words, prefix=()):
            command = Command(tmp_path, words, prefix)
            stack.callback(command.kill)
            return command

        yield launch
