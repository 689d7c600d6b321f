import textwrap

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
