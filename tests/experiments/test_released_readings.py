"""Runs from berus 0.1.0 keep the reading of their environment that they were trained with."""

import json
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

import berus
from berus.agents import load_policy, make_agent
from berus.agents.runtime.checkpoint import Checkpoint

ARCHIVE = Path(__file__).parents[1] / "data" / "readings-0.1.0.zip"
EXPECTED = json.loads(zipfile.Path(ARCHIVE, "expected.json").read_text())
QUICK = ("taxi", "mask_field", "multi_discrete", "small_range")

pytestmark = pytest.mark.filterwarnings("ignore:Since .* was begun")


@pytest.fixture(autouse=True)
def _unpacked(tmp_path, monkeypatch):
    shutil.unpack_archive(ARCHIVE, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    sys.modules.pop("worlds", None)


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=[pytest.mark.long] * (x not in QUICK)) for x in EXPECTED["runs"]],
)
def test_it_evaluates_and_resumes_as_it_did(name):
    run = EXPECTED["runs"][name]

    def returns():
        return berus.evaluate(name, episodes=12, last=True)["returns"]

    def train(steps, **options):
        return berus.train(
            run["agent"], run["environment"], steps=steps, progress=False, **{"out": name} | options
        )

    assert returns() == pytest.approx(run["returns"], rel=1e-3)
    Path(name, "policy.npz").unlink()
    train(1280, eval_every=0)  # It writes the policy anew, from the checkpoint's weights.
    if name != "gym_normalizers":  # Their moments were not stored, and now they are.
        assert returns() == pytest.approx(run["returns"], rel=1e-3)
    assert train(1344)["steps"] == 1344
    config = json.loads(Path(name, "run.json").read_text())["config"]
    assert train(32, out="next", init_from=name, config=config, eval_every=0)["steps"] == 32
    readings = [Checkpoint.read(f"{x}/checkpoint").state["readings"] for x in (name, "next")]
    assert readings[0] == readings[1]
    assert set(readings[0].values()) <= {"v1", "bounded", "one_hot"}


def test_taxi_from_before_masks_takes_todays_observations():
    environment = berus.environments.load("gym:Taxi-v4")
    spec, first = berus.make_environment_spec(environment), environment.reset().observation
    config = {"hidden_sizes": [8], "replay_capacity": 200}
    agent = make_agent("dqn", spec, config, restore="taxi_checkpoint")
    states = range(0, 500, 25)
    for policy in agent.evaluation_actor(), load_policy("taxi_policy.npz"):
        assert [policy(state) for state in states] == EXPECTED["taxi_actions"]
        assert [policy({**first, "observation": x}) for x in states] == EXPECTED["taxi_actions"]
    for actor in agent, load_policy("taxi"):
        log = berus.loggers.InMemoryLogger()
        assert berus.EnvironmentLoop(environment, actor, logger=log).run(num_episodes=1) > 0


def test_an_old_policy_is_kept_from_other_action_bounds():
    with pytest.raises(berus.UsageError, match="action is from -1 to 1 there"):
        berus.evaluate("huge_bounds", environment="worlds.py:target")
