import dataclasses
import re
import runpy
import shutil
from pathlib import Path

import pytest

import berus
from berus import suites
from berus.run_record import RunRecord
from berus.scorecard import shipped
from berus.scorecard.shipped import unpack_shipped

BASELINES = "berus:dqn", "berus:ppo", "berus:r2d2", "berus:sac"


def test_random_comes_whole_and_scores_as_published():
    run = berus.report("berus:random").to_dict()["berus:random"]
    assert (run["status"], run["coverage"]["finished"]) == ("complete", 468)
    assert run["mean"] == pytest.approx(0.03, abs=0.005)


def test_dqn_comes_whole():
    run = berus.report("berus:dqn").to_dict()["berus:dqn"]
    assert (run["status"], run["coverage"]["finished"]) == ("complete", 468)
    assert run["mean"] == pytest.approx(0.486, abs=0.001)


@pytest.mark.parametrize(
    ("name", "mean", "weakest"),
    [("berus:generalist", 0.814, 0.729), ("berus:bsuite_specialist", 0.833, 0.716)],
)
def test_the_tuned_agents_come_whole(name, mean, weakest):
    run = berus.report(name).to_dict()[name]
    assert (run["status"], run["coverage"]["finished"]) == ("complete", 468)
    assert run["mean"] == pytest.approx(mean, abs=0.001)
    assert min(run["categories"].values()) == pytest.approx(weakest, abs=0.001)


def test_a_shipped_run_stands_apart_from_the_users_own_seeds(make_run, catch_scoring):
    with unpack_shipped("berus:dqn") as folder:
        record = dataclasses.asdict(RunRecord.read(folder))
    mine = make_run("mine", files=catch_scoring(0.5), **record | {"seed": 1})
    assert list(berus.report(mine, "berus:dqn").to_frame()["group"].unique()) == [
        "dqn",
        "berus:dqn",
    ]


def test_a_folder_of_that_name_wins(make_run, catch_scoring, tmp_path, monkeypatch):
    make_run("berus:dqn", files=catch_scoring(0.5))
    monkeypatch.chdir(tmp_path)
    assert berus.report("berus:dqn").to_dict()["berus:dqn"]["mean"] == pytest.approx(0.5)


def test_an_unknown_name_is_refused_with_the_choices():
    with pytest.raises(berus.UsageError, match=r"Did you mean 'berus:dqn'.*berus:random"):
        berus.report("berus:dq")


def test_a_cut_run_is_compared_on_the_ids_that_it_shares(tmp_path):
    with unpack_shipped("berus:dqn") as folder:
        for number in (0, 3, 6):
            shutil.copy(folder / f"bsuite_id_-_deep_sea-{number}.csv", tmp_path)
    report = berus.report(tmp_path, "berus:dqn")
    assert "deep_sea 0.33~ 0.33~" in " ".join(str(report).split())
    assert "cover different ids" in str(report)
    full = report.to_dict()["berus:dqn"]
    assert full["experiments"]["deep_sea"] == pytest.approx(1 / 21)
    assert full["shared"]["mean"] == pytest.approx(1 / 3)


def test_training_runs_are_shipped_as_one_group(make_cell, tmp_path, monkeypatch):
    monkeypatch.setattr(shipped, "FOLDER", tmp_path)
    ship = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/ship.py"))["ship"]
    make_cell("ppo", "CartPole-v1", [100, 200], suite=None, config={"epochs": 4})
    make_cell("ppo", "MiniGrid-DoorKey-5x5-v0", [0, 1], suite=None, config={"epochs": 9})
    ship(["ppo"])
    make_cell("own", "CartPole-v1", [300], suite=None)

    def cells(*names):
        return set(berus.report(*names).to_frame()[["group", "task"]].itertuples(False, None))

    assert cells("berus:ppo") == {("berus:ppo", "CartPole"), ("berus:ppo", "DoorKey-5x5")}
    assert cells("berus:ppo/grid") == {("berus:ppo", "DoorKey-5x5")}
    assert cells("own", "berus:ppo") == {("own", "CartPole"), ("berus:ppo", "CartPole")}


def test_every_task_of_every_suite_has_three_seeds_of_a_baseline():
    frame = berus.report(*BASELINES, kind="training").to_frame()
    tasks = [task for name in suites.built_in_names() for task in suites.load(name).tasks]
    assert sorted(frame[["task", "budget", "seed"]].itertuples(False, None)) == sorted(
        (task.name, task.steps, seed) for task in tasks for seed in range(3)
    )
    assert set(frame["status"]) == {"scored"}


def test_the_page_of_results_has_the_baselines_scores():
    page = (Path(__file__).parents[2] / "docs/results.md").read_text()
    frame = berus.report(*BASELINES, kind="training").to_frame()
    for (task, group), score in frame.groupby(["task", "group"])["score"].mean().items():
        row = rf"\| {task} \| `{group.removeprefix('berus:')}` \|[^|]*\| (\S+) \|"
        assert float(re.search(row, page)[1].replace("−", "-")) == pytest.approx(score, abs=0.005)  # noqa: RUF001


def test_the_page_of_results_has_the_generalists_scores():
    page = (Path(__file__).parents[2] / "docs/results.md").read_text()
    table = page.partition("## The generalist")[2].partition("###")[0]
    rows = re.findall(r"\| (\S+) \|(?:[^|\n]*\|){3} ([.\d]+) \|\n", table)
    scores = berus.report("berus:generalist", kind="training").to_frame().groupby("task")["score"]
    assert set(scores.size()) == {3}
    shown = {task: float(score) for task, score in rows}
    assert shown == pytest.approx(scores.mean().to_dict(), abs=0.005)


def test_a_name_with_both_kinds_follows_the_users_runs(make_cell):
    make_cell("own", "CartPole-v1", [300], suite=None)
    assert berus.report("berus:dqn").kind == "bsuite"
    assert set(berus.report("own", "berus:dqn").to_frame()["group"]) == {"own", "berus:dqn"}
