"""No test in this folder needs TensorFlow, so CI also runs it where that is not installed."""

import sys

import pytest
from linear_agent import Walk

import berus
from berus.agents.runtime.checkpoint import Checkpoint
from berus.agents.runtime.encoded_states import differences


@pytest.fixture(autouse=True)
def _own_search_path(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])


@pytest.fixture
def train(tmp_path):
    def train(agent, environment=Walk, *, out="run", **options):
        options = {"eval_every": 0, "progress": False, **options}
        return berus.train(agent, environment, out=tmp_path / out, **options)

    return train


@pytest.fixture
def changed(tmp_path):
    """The paths at which the learners of two runs differ."""

    def learner(run):
        return Checkpoint.read(tmp_path / run / "checkpoint").agent["networks"]["learner"]

    return lambda one, other: list(differences(learner(one), learner(other), "state"))
