import csv
import json

import pytest

import berus


def table(tmp_path, *dirs):
    berus.report(*dirs).write_csv(tmp_path / "scores.csv")
    with (tmp_path / "scores.csv").open(encoding="utf-8") as file:
        return {(row["agent"], row["name"], row["status"]): row for row in csv.DictReader(file)}


def own(rows, name="catch"):
    return {key[0]: row for key, row in rows.items() if key[1] == name and key[2] != "published"}


def test_seeds_get_a_mean_an_interval_and_a_count(make_run, catch_scoring, tmp_path):
    for seed, score in enumerate([0.4, 0.5, 0.6]):
        make_run(f"all/seed={seed}", files=catch_scoring(score), seed=seed)
    assert list(berus.report(tmp_path / "all").to_dict()) == [
        str(tmp_path / "all" / f"seed={seed}") for seed in range(3)
    ]
    row = own(table(tmp_path, tmp_path / "all"))["dqn"]
    assert float(row["mean"]) == pytest.approx(0.5)
    assert float(row["ci95"]) == pytest.approx(4.3027 * 0.1 / 3**0.5, abs=1e-4)
    assert row["seeds"] == "3"
    assert "0.50 ± 0.25" in str(berus.report(tmp_path / "all"))


def test_groups_are_named_by_what_differs(make_run, tmp_path):
    make_run("all/a", "catch/0", config={"rate": 0.1, "batch": 32})
    make_run("all/b", "catch/0", config={"batch": 32, "rate": 0.1}, seed=1)
    make_run("all/c", "catch/0", config={"rate": 0.2, "batch": 32})
    make_run("all/d", "catch/0", agent="random")
    seeds = {agent: row["seeds"] for agent, row in own(table(tmp_path, tmp_path / "all")).items()}
    assert seeds == {"dqn rate=0.1": "2", "dqn rate=0.2": "1", "random": "1"}


@pytest.mark.parametrize("other", [{"seed": 0}, {"seed": 1, "agent_digest": "edited"}])
def test_a_repeated_seed_or_edited_code_is_not_one_more_seed(make_run, tmp_path, other):
    a, b = make_run("a", "catch/0"), make_run("b", "catch/0", **other)
    assert list(own(table(tmp_path, a, b))) == [f"dqn ({a})", f"dqn ({b})"]


def test_one_partial_seed_marks_its_group(make_run, tmp_path):
    rows = table(tmp_path, make_run("a", "catch"), make_run("b", "catch/0", seed=1))
    assert own(rows)["dqn"]["status"] == "partial"


def test_shards_are_one_run(make_run, tmp_path):
    a = make_run("all/a", "memory_len", sharded=True, versions={"numpy": "1"})
    b = make_run("all/b", "memory_size", sharded=True, versions={"numpy": "2"})
    [(name, run)] = berus.report(tmp_path / "all").to_dict().items()
    assert name == str(tmp_path / "all")
    assert run["categories"]["memory"] == pytest.approx(0.7084398976982097)
    assert run["coverage"]["status"]["memory"] == "complete"
    other_seed = make_run("c", "catch", sharded=True, seed=1)
    unsharded = make_run("d", "catch")
    runs = berus.report(a, b, other_seed, unsharded).to_dict()
    assert [len(run["folders"]) for run in runs.values()] == [2, 1, 1]


def test_a_folder_keeps_its_name_as_typed_and_is_read_once(make_run, tmp_path, monkeypatch):
    folder = make_run("run", "catch/0")
    (folder / "failures").mkdir()
    (folder / "notes.csv").write_text("anything")
    monkeypatch.chdir(tmp_path)
    assert list(berus.report("./run/", folder).to_dict()) == ["./run/"]


def test_published_scores_stand_only_beside_the_same_ids(make_run, tmp_path):
    rows = table(tmp_path, make_run("run", "memory", "catch/0"))
    published = {
        key[1]: row["mean"] for key, row in rows.items() if key[::2] == ("ppo", "published")
    }
    assert published == {"memory_len": "0.17", "memory_size": "0.47", "memory": "0.32"}
    assert {key[2] for key in table(tmp_path, make_run("quick", "quick"))} == {"estimate"}


def test_a_run_without_results_has_no_scores(make_run, tmp_path):
    report = berus.report(make_run("run"))
    [run] = json.loads(json.dumps(report.to_dict(), allow_nan=False)).values()
    assert (run["mean"], run["complete"], run["experiments"]) == (None, False, {})
    assert "0 of 468" in " ".join(str(report).split())
    report.write_html(tmp_path / "report.html")
    assert "No id has results yet" in (tmp_path / "report.html").read_text("utf-8")


def test_a_wrong_folder_is_explained(make_run, tmp_path):
    with pytest.raises(berus.UsageError, match="no bsuite results"):
        berus.report(tmp_path)
    with pytest.raises(berus.UsageError, match="absent does not exist"):
        berus.report(tmp_path / "absent")
    with pytest.raises(berus.UsageError, match=r"run\.json is damaged: config"):
        berus.report(make_run("run", "catch/0", config=[1]))
