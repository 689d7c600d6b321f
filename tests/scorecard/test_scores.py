import importlib
import json
import random
from pathlib import Path

import pandas as pd
import pytest
from bsuite import sweep as bsuite_sweep

import berus
from berus.scorecard.catalogue import EXPERIMENTS
from berus.scorecard.results import results_path
from berus.scorecard.scoring import deep_sea_solved

EXPECTED = Path(__file__).parents[1] / "data" / "bsuite-scoring" / "expected.json"


def entry(folder):
    return berus.report(folder).to_dict()[str(folder)]


def test_a_full_sweep_gets_bsuites_scores(sweep):
    result = entry(sweep)
    for key, expected in json.loads(EXPECTED.read_text()).items():
        assert result[key] == pytest.approx(expected, abs=1e-9, rel=0)
    assert result["complete"] is True
    assert result["coverage"]["finished"] == 468


# bsuite's code for deep_sea does not run on pandas 2.
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name in EXPERIMENTS if "deep_sea" not in name])
def test_some_ids_cut_short_get_the_score_that_bsuites_code_gives(name, sweep, make_run):
    rng = random.Random(name)
    rows = None if "mnist" in name else rng.randrange(10, 36)
    ids = rng.sample(EXPERIMENTS[name].ids, 7)
    frames = {i: pd.read_csv(results_path(sweep, i), nrows=rows) for i in ids}
    folder = make_run("run", files={i: frame.to_csv(index=False) for i, frame in frames.items()})
    joined = pd.concat(
        [f.assign(bsuite_id=i, **bsuite_sweep.SETTINGS[i]) for i, f in frames.items()]
    )
    expected = importlib.import_module(f"bsuite.experiments.{name}.analysis").score(joined)
    assert entry(folder)["experiments"] == {name: pytest.approx(expected, abs=1e-9)}


def test_an_id_that_stopped_early_still_counts(make_run):
    header = "episode,total_regret\n"
    result = entry(
        make_run("run", files={"catch/0": f"{header}10000,0", "catch/1": f"{header}10,16"})
    )
    assert result["experiments"] == {"catch": 0.5}
    assert result["categories"] == {"basic": 0.5, "credit_assignment": 0.5}
    assert (result["complete"], result["status"]) == (False, "partial")
    assert result["coverage"]["unfinished"] == {"catch/1": 10}
    assert len(result["coverage"]["missing"]) == 466


@pytest.mark.parametrize(("rows", "score"), [("1,0", 1), ("90,162\n100,162", (0.1 + 1) / 2)])
def test_a_short_mnist_run_takes_its_accuracy_from_its_last_tenth(make_run, rows, score):
    folder = make_run("run", files={"mnist/0": f"episode,total_regret\n{rows}"})
    assert entry(folder)["mean"] == pytest.approx(score)


def test_episodes_past_the_prescribed_number_are_ignored(make_run):
    folder = make_run("run", files={"catch/0": "episode,total_regret\n10000,8000\n20000,8000"})
    assert entry(folder)["mean"] == 0.5


@pytest.mark.parametrize(
    ("name", "episode", "bad", "solved"),
    [
        ("deep_sea", 10, 9, False),
        ("deep_sea", 10, 8, True),
        ("deep_sea_stochastic", 90, 0, False),
        ("deep_sea_stochastic", 100, 80, False),
        ("deep_sea_stochastic", 100, 79, True),
        ("catch", 100, 0, False),
    ],
)
def test_when_deep_sea_is_solved(name, episode, bad, solved):
    assert deep_sea_solved(name, episode, bad) is solved


@pytest.mark.parametrize("name", ["deep_sea", "deep_sea_stochastic"])
def test_stopping_deep_sea_once_solved_changes_nothing(name, sweep, make_run):
    def until_solved(bsuite_id):
        frame = pd.read_csv(results_path(sweep, bsuite_id))
        for row in frame.itertuples():
            if deep_sea_solved(name, row.episode, row.total_bad_episodes):
                break
        return frame[: row.Index + 1].to_csv(index=False)

    files = {bsuite_id: until_solved(bsuite_id) for bsuite_id in EXPERIMENTS[name].ids}
    assert min(text.count("\n") for text in files.values()) < 30
    result = entry(make_run("run", files=files))
    assert result["mean"] == json.loads(EXPECTED.read_text())["experiments"][name]
    assert result["coverage"]["status"][name] == "complete"


def test_quick_is_an_estimate_until_an_id_is_lost(make_run):
    folder = make_run("run", "quick")
    assert (entry(folder)["status"], entry(folder)["complete"]) == ("estimate", False)
    results_path(folder, "memory_len/3").unlink()
    status = entry(folder)["coverage"]["status"]
    assert [status[row] for row in ("mean", "memory", "memory_len")] == ["partial"] * 3
    assert [status[row] for row in ("basic", "memory_size")] == ["estimate"] * 2


def test_a_category_that_lacks_an_experiment_is_partial(make_run):
    status = entry(make_run("run", "memory_len"))["coverage"]["status"]
    assert status == {"mean": "partial", "memory": "partial", "memory_len": "complete"}
