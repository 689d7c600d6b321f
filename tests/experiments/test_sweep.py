import errno
import json
import os
import subprocess
import sys

import pytest
from bsuite.logging import csv_load

import berus
from berus.scorecard.catalogue import ALL_IDS

IDS = ["catch/0", "catch/1", "catch_noise/5", "bandit_noise/0", "deep_sea_stochastic/0"]


def record(folder):
    return json.loads((folder / "run.json").read_text())


@pytest.mark.long
def test_every_id_runs_and_bsuite_reads_the_folder(tmp_path, mnist_dir, capsys):
    out = tmp_path / "out"
    with pytest.warns(UserWarning, match="not the published MNIST"):
        berus.bsuite("random", "all", out=out, episodes=2, mnist_dir=mnist_dir, workers=2)
    table, _ = csv_load.load_bsuite(str(out))
    assert table.groupby("bsuite_id").episode.max().to_dict() == dict.fromkeys(ALL_IDS, 2)
    assert capsys.readouterr().out == ""
    saved = record(out)
    assert (saved["agent"], saved["seed"], saved["episodes"]) == ("random", 0, 2)
    assert saved["seconds"] > 0
    assert {"python", "berus", "bsuite", "numpy"} <= saved["versions"].keys()
    assert "tensorflow" not in saved["versions"]


def test_results_depend_on_the_seed_and_the_id_alone(tmp_path, results):
    berus.bsuite("random", IDS, out=tmp_path / "one", episodes=30, workers=1, seed=1)
    berus.bsuite("random", *IDS[::-1], out=tmp_path / "two", episodes=30, workers=2, seeds=[1, 2])
    one = results(tmp_path / "one")
    assert len(set(one.values())) == len(IDS)
    assert results(tmp_path / "two/seed=1") == one
    assert not set(results(tmp_path / "two/seed=2").values()) & set(one.values())


def test_a_grid_reaches_the_factory_and_a_closure_is_an_agent(tmp_path, results):
    offset = 1

    class Pull:
        def __init__(self, arm):
            self.select_action = lambda timestep: arm

        def update(self, timestep, action, new_timestep):
            assert timestep.first()
            assert new_timestep.last()

    def factory(spec, seed, arm, shift):
        return Pull(arm + shift + offset)

    settings = {"out": tmp_path, "episodes": 1, "workers": 1, "config": {"shift": 2}}
    berus.bsuite(factory, "bandit/0", grid={"arm": [0, 4]}, **settings)
    bandit = berus.environments.load_bsuite("bandit/0")
    for arm in (0, 4):
        folder = tmp_path / f"arm={arm},seed=0"
        assert record(folder)["config"] == {"shift": 2, "arm": arm}
        bandit.reset()
        reward = bandit.step(arm + 3).reward
        assert float(results(folder)["bandit-0"].split()[1].split(b",")[2]) == reward

    offset = 2
    with pytest.raises(berus.UsageError, match="the code of factory"):
        berus.bsuite(factory, "bandit/0", grid={"arm": [0, 4]}, **settings)


@pytest.mark.long
def test_a_script_without_a_main_guard_runs_once_and_resumes(tmp_path, agent_file):
    script = agent_file(
        """
        import berus
        print("script")
        berus.bsuite(Uniform, "catch/0", out="out", episodes=3)
        """
    ).rpartition(":")[0]
    command = {"args": [sys.executable, script], "cwd": tmp_path, "capture_output": True}
    first, second = (subprocess.run(**command, text=True, check=True) for _ in range(2))
    assert first.stdout == "script\n"
    assert "catch/0: 27 steps" in first.stderr
    assert second.stderr == "1 of 1 ids are already done.\n"


@pytest.mark.long
def test_another_run_is_refused_with_the_difference_unless_forced(tmp_path, agent_file, results):
    code = "import helper\ndef make(spec, seed, rate=1): return Uniform(spec, seed + 0)"
    (tmp_path / "helper.py").write_text("SIZE = 1")
    agent, out = agent_file(code, "make"), tmp_path / "out"
    berus.bsuite(agent, "catch/0", out=out, episodes=5)
    before = results(out)

    def refusal(**changes):
        with pytest.raises(berus.UsageError, match="--force") as caught:
            berus.bsuite(agent, "catch/1", out=out, episodes=5, **changes)
        assert results(out) == before
        return str(caught.value)

    message = refusal(seed=1, config={"rate": 2})
    assert "seed: was 0, is now 1\n  rate: was not set, is now 2" in message
    (tmp_path / "helper.py").write_text("SIZE = 20")
    assert "a module that it imports" in refusal()
    agent_file(code.replace("+ 0", "+ 1"))
    assert "+def make(spec, seed, rate=1): return Uniform(spec, seed + 1)" in refusal()

    berus.bsuite(agent, "catch/1", out=out, episodes=5, force=True)
    assert list(results(out)) == ["catch-1"]


def test_results_of_unknown_origin_are_not_touched(tmp_path):
    (tmp_path / "bsuite_id_-_catch-0.csv").write_text("precious")
    with pytest.raises(berus.UsageError, match=r"no run\.json"):
        berus.bsuite("random", "catch/0", out=tmp_path)
    assert (tmp_path / "bsuite_id_-_catch-0.csv").read_text() == "precious"


def test_failures_are_recorded_while_the_others_go_on(tmp_path, agent_file, results, monkeypatch):
    agent = agent_file(
        """
        def make(spec, seed):
            agent, actions = Uniform(spec, seed), spec.actions.num_values
            if "BROKEN" in os.environ:
                if actions == 11:
                    raise FloatingPointError("the loss is nan")
                if actions == 2:
                    agent.n = 50
                if actions == 5:
                    if os.fork() == 0:
                        time.sleep(600)
                    os.abort()
            return agent
        """,
        "make",
    )
    ids, out = ["bandit/0", "deep_sea/0", "discounting_chain/0", "catch/0"], tmp_path / "out"
    monkeypatch.setenv("BROKEN", "1")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(berus.SweepError, match="3 of 4 ids failed"):
        berus.bsuite(agent, ids, out=out, episodes=5, workers=1)
    assert list(results(out)) == ["catch-0"]
    failures = {path.stem: path.read_text() for path in (out / "failures").iterdir()}
    assert "in make" in failures["bandit-0"]
    assert "FloatingPointError: the loss is nan" in failures["bandit-0"]
    assert "Invalid action" in failures["deep_sea-0"]
    assert "in make" in failures["discounting_chain-0"]
    assert "worker process died" in failures["discounting_chain-0"]

    finished = (out / "bsuite_id_-_catch-0.csv").stat().st_ino
    monkeypatch.delenv("BROKEN")
    berus.bsuite(agent, ids, out=out, episodes=5, workers=1)
    assert len(results(out)) == 4
    assert (out / "bsuite_id_-_catch-0.csv").stat().st_ino == finished
    assert list((out / "failures").iterdir()) == []


def test_a_full_disk_loses_nothing_that_was_finished(tmp_path, monkeypatch, results):
    def fsync(descriptor):
        if results(tmp_path):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match=r"No space left.*running again resumes"):
            berus.bsuite("random", IDS, out=tmp_path, episodes=5, workers=1)
    kept = results(tmp_path)
    assert len(kept) == 1
    assert list(tmp_path.rglob("*.tmp")) == []
    berus.bsuite("random", IDS, out=tmp_path, episodes=5, workers=1)
    assert len(results(tmp_path)) == len(IDS)
    assert kept.items() <= results(tmp_path).items()


def test_without_mnist_the_other_ids_run(tmp_path, results):
    with pytest.raises(berus.SweepError, match=r"1 of 2 ids need MNIST.*--mnist-dir"):
        berus.bsuite("random", "mnist/0", "catch/0", out=tmp_path, episodes=1)
    assert list(results(tmp_path)) == ["catch-0"]


def test_shards_in_separate_folders_are_one_run(tmp_path, results):
    for part in (1, 2):
        report = berus.bsuite(
            "random", IDS, out=tmp_path / str(part), shard=(part, 2), episodes=1, workers=1
        )
    assert sorted(len(results(tmp_path / part)) for part in "12") == [2, 3]
    assert list(report.to_dict()) == [str(tmp_path / "2")]
    [whole] = berus.report(tmp_path / "1", tmp_path / "2").to_dict().values()
    assert sorted(whole["coverage"]["unfinished"]) == sorted(IDS)


def test_a_worker_that_keeps_growing_is_replaced(tmp_path, agent_file, capsys):
    agent = agent_file(
        """
        leak = []
        def make(spec, seed):
            leak.append(np.ones(120 * 2**20, np.uint8))
            print("holding", len(leak))
            return Uniform(spec, seed)
        """,
        "make",
    )
    berus.bsuite(agent, IDS, out=tmp_path / "out", episodes=1, workers=1, progress=False)
    assert capsys.readouterr().err.split()[1::2] == ["1", "2", "3", "1", "2"]


@pytest.mark.long
def test_bsuites_own_dqn_runs_unchanged_and_repeatably(tmp_path, results):
    agent = "bsuite.baselines.tf.dqn:default_agent"
    for name, ids in [("alone", ["catch/1"]), ("second", ["catch/0", "catch/1"])]:
        with pytest.warns(UserWarning, match="takes no seed"):
            berus.bsuite(agent, ids, out=tmp_path / name, episodes=30, workers=1)
    assert results(tmp_path / "alone")["catch-1"] == results(tmp_path / "second")["catch-1"]
    assert record(tmp_path / "alone")["versions"]["tensorflow"]


@pytest.mark.long
def test_a_definition_records_every_option_and_ignores_what_ran_before(tmp_path, results):
    path = tmp_path / "mine.py"
    path.write_text("from berus.agents import DQN\nclass Mine(DQN): pass")
    settings = {"episodes": 60, "workers": 1, "config": {"learning_rate": 0.01}}
    berus.bsuite("dqn", "catch/0", "catch/1", out=tmp_path / "second", **settings)
    berus.bsuite(f"{path}:Mine", "catch/1", out=tmp_path / "alone", **settings)
    assert results(tmp_path / "alone")["catch-1"] == results(tmp_path / "second")["catch-1"]
    config = record(tmp_path / "alone")["config"]
    assert (config["learning_rate"], config["batch_size"]) == (0.01, 32)


def test_workers_share_a_gpu_and_warn_once_between_them(tmp_path, agent_file, capsys, monkeypatch):
    names = "TF_FORCE_GPU_ALLOW_GROWTH", "XLA_PYTHON_CLIENT_PREALLOCATE"
    for name in names:
        monkeypatch.delenv(name, raising=False)
    code = f"""
        import warnings
        def make(spec, seed):
            warnings.warn(" ".join(map(os.environ.get, {names})))
            return Uniform(spec, seed)
    """
    berus.bsuite(agent_file(code, "make"), IDS, out=tmp_path, episodes=1, workers=2, progress=False)
    assert capsys.readouterr().err == "berus: warning: true false\n"


def test_an_edit_during_a_sweep_does_not_reach_a_later_worker(tmp_path, agent_file, capsys):
    (tmp_path / "helper.py").write_text("VERSION = 'hashed'")
    agent = agent_file(
        """
        import helper
        def make(spec, seed):
            print(helper.VERSION)
            if spec.actions.num_values == 3:
                pathlib.Path(helper.__file__).write_text("VERSION = 'edited since'")
                os._exit(1)
            return Uniform(spec, seed)
        """,
        "make",
    )
    options = {"out": tmp_path / "out", "episodes": 1, "workers": 1, "progress": False}
    with pytest.raises(berus.SweepError, match="1 of 2 ids failed"):
        berus.bsuite(agent, "catch/0", "bandit/0", **options)
    assert capsys.readouterr().err.splitlines() == ["hashed", "hashed"]
