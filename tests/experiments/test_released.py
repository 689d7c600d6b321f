"""What berus 0.1.0 stored opens whole, reports and evaluates as it did, and resumes."""

import csv
import dataclasses
import functools
import json
import shutil
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tree

import berus
from berus.agents.runtime.checkpoint import Checkpoint
from berus.agents.runtime.registry import load_definition
from berus.run_record import RunRecord
from berus.scorecard.shipped import unpack_shipped

ARCHIVE = Path(__file__).parents[1] / "data" / "release-0.1.0.zip"
EXPECTED = json.loads(zipfile.Path(ARCHIVE, "expected.json").read_text())


@pytest.fixture(autouse=True)
def _unpacked(tmp_path, monkeypatch):
    shutil.unpack_archive(ARCHIVE, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*has changed")
        warnings.filterwarnings("ignore", "(?!.*has changed)Since .* was begun")  # Other versions.
        warnings.filterwarnings("ignore", ".*is now called bsuite_specialist")
        yield


def assert_has(result, expected):
    """A later release may add to a result. Another processor may round differently."""
    for key, value in expected.items():
        if isinstance(value, dict):
            assert_has(result[key], value)
        elif isinstance(value, str):
            assert result[key] == value
        else:
            assert result[key] == pytest.approx(value, rel=1e-3), key


def learned_state(folder):
    """All that a checkpoint holds but for evaluations, by path, with an embedded table's arrays."""

    def opened(leaf):
        if not isinstance(leaf, Path):
            return leaf
        with np.load(leaf) as arrays:
            return {name: arrays[name] for name in arrays if name.startswith(("pools", "tables"))}

    state = Checkpoint.read(folder).state
    state.pop("readings", None)  # test_released_readings.py is about those.
    state["training"] = state["training"]["counts"], state["training"]["wrappers"]
    return dict(tree.flatten_with_path(tree.map_structure(opened, state)))


@pytest.mark.long
@pytest.mark.parametrize("name", EXPECTED["training"])
def test_a_training_run(name):
    run = EXPECTED["training"][name]
    if "reverb" in name:
        pytest.importorskip("reverb")
    assert_has(berus.evaluate(name, episodes=3), run["best"])
    assert_has(berus.evaluate(name, episodes=3, last=True, seed=1), run["last"])

    def train(**options):
        return berus.train(run["agent"], run["environment"], out=name, progress=False, **options)

    stored, written = (learned_state(Path(name, "checkpoint")), Path(name, "checkpoint/state.npz"))
    before = written.read_bytes()
    assert_has(train(**run["options"]), run["result"])
    assert written.read_bytes() != before  # So what follows has been through a running agent.
    np.testing.assert_equal(learned_state(Path(name, "checkpoint")), stored)

    steps = run["result"]["steps"] + 64
    assert train(steps=steps, eval_every=0)["steps"] == steps
    with Path(name, "logs/train/logs.csv").open() as log:
        episodes = [int(row["episodes"]) for row in csv.DictReader(log)]
    assert episodes == list(range(1, len(episodes) + 1))
    assert len(episodes) >= run["result"]["episodes"]
    learned = [
        path
        for path, value in learned_state(Path(name, "checkpoint")).items()
        if any(part in str(path) for part in ("networks", "'actor', 'values'"))
        and not np.array_equal(value, stored[path])
    ]
    assert learned
    record = json.loads(Path(name, "run.json").read_text())
    assert record["config"].items() >= run["options"]["config"].items()


@pytest.mark.parametrize("name", ["random", "ucb", "sarsa_lambda", "team"])
def test_a_numpy_agent_that_had_several_environments(name):
    shutil.unpack_archive(ARCHIVE.with_name("numpy-agents-0.1.0.zip"), "numpy")
    folder = Path("numpy", name)
    record, stored = record_of(folder), Checkpoint.read(folder / "checkpoint")
    train = functools.partial(
        berus.train, record["agent"], record["environment"], eval_every=0, progress=False
    )
    assert train(out=folder, steps=stored.steps + 20)["steps"] == stored.steps + 20
    started = train(out="new", steps=2, envs=2, config=record["config"], init_from=folder)
    assert started["steps"] == 2


@pytest.mark.long
def test_a_generalists_run_and_checkpoint_belong_to_the_bsuite_specialist():
    run = EXPECTED["training"]["generalist"]
    train = functools.partial(
        berus.train, environment=run["environment"], out="generalist", steps=180, progress=False
    )
    spec = berus.make_environment_spec(berus.environments.load(run["environment"]))
    config = run["options"]["config"]
    with berus.agents.make_agent(
        "generalist", spec, config, restore="generalist/checkpoint"
    ) as old:
        assert (type(old.definition).__name__, old.steps) == ("BsuiteSpecialist", 180)

    assert train("bsuite_specialist", final_episodes=1)["steps"] == 180
    assert record_of("generalist")["agent"] == "bsuite_specialist"
    assert set(berus.report("generalist").to_frame()["group"]) == {"bsuite_specialist"}
    with pytest.warns(UserWarning, match="as generalist is now called bsuite_specialist"):
        assert train("generalist")["steps"] == 180

    assert train("generalist", steps=2, final_episodes=0, force=True)["steps"] == 2
    assert RunRecord.read(Path("generalist")).agent == "generalist"
    with pytest.raises(berus.UsageError, match='was "generalist", is now "bsuite_specialist"'):
        train("bsuite_specialist")


@pytest.mark.long
def test_a_generalists_sweep_goes_on_as_the_bsuite_specialist():
    with unpack_shipped("berus:bsuite_specialist") as folder:  # It is as 0.1.0 wrote it.
        Path("all").mkdir()
        for name in "run.json", "bsuite_id_-_bandit-0.csv":
            shutil.copy(folder / name, "all")
    assert record_of("all")["agent"] == "generalist"
    report = berus.bsuite("generalist", "bandit/0", out="all", workers=1, progress=False)
    assert set(report.to_frame()["group"]) == {"bsuite_specialist"}


@pytest.mark.parametrize(
    ("configs", "expected"),
    [({}, "bsuite_specialist"), ({"second": {"explorer_share": 0.7}}, "generalist")],
)
def test_a_player_is_renamed_likewise(configs, expected):
    players = {"players": {"second": "generalist"}, "player_configs": configs}
    RunRecord(kind="training", agent="dqn", config={}, **players).write(Path())
    assert RunRecord.read(Path()).players == {"second": expected}


def test_a_teams_subfolders_become_one_state_file():
    folder, run = Path("team/checkpoint"), EXPECTED["training"]["team"]
    [old] = folder.glob("team-*")
    first, second = Checkpoint.read(folder).agent["members"]
    assert (first["agents"], second["agents"]) == (["player_1"], ["player_2"])
    assert first["state"]["replay"] == next(old.glob("0/replay-*"))
    assert first["state"]["networks"]
    assert second["state"]["steps"] > 0
    (old / "1" / "notes.txt").write_text("mine")

    berus.train(run["agent"], run["environment"], out="team", progress=False, **run["options"])
    table = Checkpoint.read(folder).agent["members"][0]["state"]["replay"]
    kept = {old, old / "1", old / "1" / "notes.txt"}
    assert set(folder.rglob("*")) == {folder / "state.npz", table, *kept}
    document = json.loads(zipfile.Path(folder / "state.npz", "document.json").read_text())
    assert (document["format"], document["version"]) == ("berus-checkpoint", 2)

    (old / "1" / "notes.txt").unlink()
    steps = run["result"]["steps"] + 2
    berus.train(run["agent"], run["environment"], out="team", steps=steps, eval_every=0)
    assert not old.exists()


def test_starting_again_deletes_a_teams_subfolders():
    berus.train("random", "probe:value", out="team", steps=1, force=True, progress=False)
    assert [path.name for path in Path("team/checkpoint").iterdir()] == ["state.npz"]


def test_recorded_episodes_are_those_of_the_saved_policy():
    policy, episodes = berus.agents.load_policy("dqn"), berus.adders.load_episodes("episodes.npz")
    assert [len(steps) for _, steps in episodes] == [9, 9, 9]
    for first, steps in episodes:
        seen = [first.observation, *(step.next_timestep.observation for step in steps[:-1])]
        assert list(map(policy, seen)) == [step.action for step in steps]


def test_sweeps_report_as_they_did_and_take_more_ids_and_seeds(results):
    assert_has(berus.report("sweep", "sweep-dqn").to_dict(), EXPECTED["report"])
    before, seconds = results(Path("sweep/seed=1")), record_of("sweep/seed=1")["seconds"]
    ids = "bandit/0", "bandit_noise/0", "bandit/1"
    report = berus.bsuite("mine.py:Averaging", ids, out="sweep", seeds=[1, 2, 3], workers=1)
    assert before.items() < results(Path("sweep/seed=1")).items()
    assert record_of("sweep/seed=1")["seconds"] > seconds
    frame = report.to_frame()
    assert (set(frame["group"]), set(frame["episodes"])) == ({"mine.py:Averaging"}, {50})
    assert len(frame) == 9


def test_an_edit_since_the_release_is_noticed():
    Path("habits.py").write_text("EPSILON = 0.25")
    with pytest.raises(berus.UsageError, match="a module that it imports, has changed"):
        berus.bsuite("mine.py:Averaging", "bandit/1", out="sweep", seeds=[1], workers=1)


def record_of(folder):
    return json.loads(Path(folder, "run.json").read_text())


def test_every_option_added_since_says_what_stored_runs_had():
    for agent, options in EXPECTED["defaults"].items():
        name = "bsuite_specialist" if agent == "generalist" else agent
        fields = dataclasses.fields(load_definition(name).Config)
        assert {field.name for field in fields if "before" not in field.metadata} == set(options)
