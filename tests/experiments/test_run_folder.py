"""One folder and one rule for resuming, under both commands."""

import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import berus
from berus.cli import main

SWEEP = "bsuite {} bandit/0 --episodes 3 --workers 1 --quiet --out X"
TRAIN = "train {} bsuite:bandit/0 --steps 3 --quiet --out X"
BOTH = pytest.mark.parametrize("command", [SWEEP, TRAIN], ids=["bsuite", "train"])

AGENT = """
class Pull:
    def __init__(self, spec, seed, shift=0): self.shift = shift
    def select_action(self, observation):
        from {package} import outer
        return outer.ARM + self.shift
    def observe_first(self, timestep): pass
    def observe(self, action, next_timestep): pass
    def update(self, wait=False): pass
    def save(self): return {{}}
    def restore(self, state): pass
"""


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


@pytest.fixture
def run(capsys):
    def run(command, agent="random", more=""):
        status = main([*command.format(agent).split(), *more.split()])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def arm(tmp_path):
    """Writes an agent, and gives the file that says which arm it pulls, two imports away."""
    package = Path(f"package_{abs(hash(tmp_path))}")
    package.mkdir()
    (package / "outer.py").write_text("from .inner import ARM")
    (package / "inner.py").write_text("ARM = 0")
    Path("pull.py").write_text(AGENT.format(package=package))
    return package / "inner.py"


def files(folder="X"):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path): path.read_bytes() for path in paths if ".locks" not in path.parts}


def write(*names):
    for name in names:
        Path("X", name).parent.mkdir(parents=True, exist_ok=True)
        Path("X", name).write_text('{"mine": true}')


def record(folder="X"):
    return json.loads(Path(folder, "run.json").read_text())


def test_runs_inside_a_runs_folder_are_reported_with_it(run, arm):
    run(SWEEP)
    write("notes/run.json")
    run(TRAIN, more="--out X/training")
    status, printed, _ = run(SWEEP, "pull.py:Pull", "--seeds 0-2")
    assert status == 0
    assert all(word in printed for word in ("random", "pull.py:Pull", "3 seeds"))
    assert list(berus.report("X").to_dict()) == ["X", "X/seed=0", "X/seed=1", "X/seed=2"]


@pytest.mark.long
@pytest.mark.parametrize(("first", "second"), [(TRAIN, SWEEP), (SWEEP, TRAIN)], ids=["a", "b"])
def test_a_run_of_the_other_kind_is_replaced_only_by_force(run, first, second):
    run(first)
    before = files()
    status, _, error = run(second)
    assert (status, files()) == (2, before)
    assert 0 < error.index("another --out") < error.index("--force")
    assert run(second, more="--force")[0] == 0
    assert files().keys() & before.keys() == {"X/run.json"}


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (SWEEP, "run.json"),
        (SWEEP, "bsuite_id_-_catch-0.csv"),
        (SWEEP, "times"),
        (TRAIN, "run.json"),
        (TRAIN, "policy.npz"),
        (TRAIN, "logs/train/logs.csv"),
        (TRAIN, "checkpoint/state.npz"),
        (TRAIN, "checkpoint"),
    ],
)
def test_a_users_file_in_the_way_stays_even_with_force(run, command, name):
    write(name)
    before = files()
    status, _, error = run(command, more="--force")
    assert (status, files()) == (2, before)
    assert name in error
    assert "--force" not in error


@BOTH
def test_force_deletes_the_run_and_nothing_around_it(run, command):
    write("logs/slurm.out", "logs/train/notes.csv", "checkpoint/model.pt", "checkpoint/a/b.npz")
    write("tensorboard/events.out.tfevents.1700000000.host", "times/mine.json", ".x.12345678.tmp")
    mine = files()
    assert run(command, more="--force")[0] == run(command, more="--seed 1 --force")[0] == 0
    assert record()["seed"] == 1
    assert mine.items() < files().items()


@pytest.mark.long
@BOTH
def test_a_damaged_record_yields_to_force_and_a_later_one_does_not(run, command):
    run(command)
    text = Path("X/run.json").read_text()
    Path("X/run.json").write_text(text[:80])
    assert "run.json is damaged" in run(command)[2]
    assert run(command, more="--force")[0] == 0
    Path("X/run.json").write_text(json.dumps(record() | {"version": 99}))
    before = files()
    assert "Upgrade berus" in run(command, more="--force")[2]
    assert files() == before


@pytest.mark.long
@BOTH
@pytest.mark.parametrize("edited", ["module", "file"])
def test_finished_results_are_not_passed_off_as_an_edited_agents(run, arm, command, edited):
    def pulled():
        [log] = Path("X").glob("logs/train/logs.csv" if command is TRAIN else "*.csv")
        header, first = (line.split(",") for line in log.read_text().split()[:2])
        return float(first[header.index("episode_return")])

    assert run(command, "pull.py:Pull")[0] == run(command, "pull.py:Pull", "--force")[0] == 0
    old, before = pulled(), files()
    if edited == "module":
        arm.write_text("ARM = 1")
    else:
        Path("pull.py").write_text(Path("pull.py").read_text().replace("ARM +", "ARM + 1 +"))
    status, printed, error = run(command, "pull.py:Pull")
    assert (status, printed, files()) == (2, "", before)
    assert "has changed" in error
    assert ("+        return outer.ARM + 1" in error) == (edited == "file")
    assert run(command, "pull.py:Pull", "--force")[0] == 0
    bandit = berus.environments.load_bsuite("bandit/0")
    assert [old, pulled()] == [(bandit.reset(), bandit.step(a).reward)[1] for a in (0, 1)]


def test_an_edited_agent_takes_up_a_checkpoint_and_the_record_says_where(run, arm):
    run(TRAIN, "pull.py:Pull")
    arm.write_text("ARM = 1")
    status, printed, error = run(TRAIN, "pull.py:Pull", "--steps 5")
    assert (status, printed.split()[0], record()["edited_at"]) == (0, "5", [3])
    assert "has changed" in error
    assert run(TRAIN, "pull.py:Pull", "--steps 5") == (0, printed, "")


@pytest.mark.long
def test_a_scripts_hash_follows_what_it_uses_and_nothing_else(arm):
    script = Path("pull.py").read_text() + (
        "import berus, sys\n"
        "__import__(sys.argv[1])\n"
        "def make(spec, seed): return Pull(spec, seed, int('a' in {'b', 'c', 'd', 'e', 'f'}))\n"
        "berus.train(make, 'probe:value', out='X', steps=3, progress=False)"
    )
    Path("script.py").write_text(script)
    Path("unrelated.py").touch()

    def errors(module, hash_seed):
        options = {"env": os.environ | {"PYTHONHASHSEED": hash_seed}, "capture_output": True}
        return subprocess.run([sys.executable, "script.py", module], **options).stderr.decode()

    assert errors("os", "1") == errors("unrelated", "2") == ""
    arm.write_text("ARM = 1")
    assert "has changed" in errors("os", "1")


@BOTH
def test_only_what_is_named_can_conflict(run, arm, command):
    run(command, "pull.py:Pull", "--seed 4 --set shift=2")
    more = "bandit/1" if command is SWEEP else "--steps 5"
    status, _, error = run(command.replace("--episodes 3", ""), "pull.py:Pull", more + " --force")
    assert (status, record()["seed"], record()["config"]) == (0, 4, {"shift": 2})
    assert "seed=4" in error
    assert "shift=2" in error
    if command is SWEEP:
        assert list(berus.report("X").to_frame()["episodes"]) == [3, 3]
    assert "shift: was 2, is now 3" in run(command, "pull.py:Pull", "--set shift=3")[2]


def test_an_object_among_the_options_has_to_be_passed_again(arm):
    def train(steps, **config):
        agent = "pull.py:Pull"
        return berus.train(agent, "probe:value", out="X", steps=steps, config=config)["steps"]

    class Zero(int):
        pass

    train(2, shift=Zero())
    with pytest.raises(berus.UsageError, match="shift was a Python object"):
        train(4)
    assert train(4, shift=Zero()) == 4


def test_changed_defaults_and_new_options_leave_a_stored_run_as_it_was(run, monkeypatch):
    from berus.agents.ucb import UCB

    assert run(TRAIN, "ucb")[0] == 0
    stored, built = record()["config"], []
    [(name, default), *_] = stored.items()
    fields = [
        (name, float, dataclasses.field(default=default / 2)),
        ("added", int, dataclasses.field(default=5, metadata={"before": 1})),
    ]
    later = dataclasses.make_dataclass("Later", fields, bases=(UCB.Config,), frozen=True)
    monkeypatch.setattr(UCB, "Config", later)
    monkeypatch.setattr(UCB, "experience", lambda self: built.append(self.config))

    assert "added: was 1, is now 5" in run(TRAIN, "ucb", "--steps 6 --set added=5")[2]
    assert run(TRAIN, "ucb", "--steps 6 --force")[0] == 0
    assert vars(built[-1]) == record()["config"] == stored | {"added": 1}
    assert run(TRAIN, "ucb", "--out new")[0] == 0
    assert vars(built[-1]) == stored | {name: default / 2, "added": 5}


@pytest.mark.long
@BOTH
def test_what_a_kill_left_half_written_is_cleared_away(run, command):
    run(command)
    names = [Path(name) for name in files() if "tensorboard" not in name]
    for path in names:
        path.with_name(f".{path.name}.0123abcd.tmp").touch()
    assert run(command)[0] == 0
    assert list(Path("X").rglob("*.tmp")) == []
    assert all(path.exists() for path in names)


def test_force_keeps_the_stored_options_after_an_edit_but_not_after_a_conflict(run, arm):
    run(TRAIN, "pull.py:Pull", "--seed 4 --set shift=2")
    arm.write_text("ARM = 1")
    assert "seed=4, shift=2" in run(TRAIN, "pull.py:Pull", "--force")[2]
    assert (record()["seed"], record()["config"], record()["edited_at"]) == (4, {"shift": 2}, [])
    assert run(TRAIN, "pull.py:Pull", "--force --seed 5")[0] == 0
    assert (record()["seed"], record()["config"]) == (5, {})


def test_an_edit_that_learned_nothing_is_not_recorded(run, arm):
    run(TRAIN, "pull.py:Pull")
    arm.write_text("ARM = 'broken'")
    assert run(TRAIN, "pull.py:Pull", "--steps 6 --eval a=bsuite:bandit/1")[0] == 1
    arm.write_text("ARM = 0")
    assert run(TRAIN, "pull.py:Pull")[0] == 0
    assert (record()["edited_at"], record()["eval_sets"]) == ([], {"a": ["bsuite:bandit/1"]})


def test_a_further_point_of_a_grid_takes_the_stored_options_and_no_secret_is_printed(run, arm):
    with Path("pull.py").open("a") as file:
        file.write("def make(spec, seed, shift, api_key): return Pull(spec, seed, shift)")
    run(SWEEP, "pull.py:make", "--grid shift=0 --set api_key=swordfish")
    status, _, error = run(SWEEP.replace("--episodes 3", ""), "pull.py:make", "--grid shift=0,1")
    added = record("X/shift=1,seed=0")
    assert (status, added["episodes"], added["config"]["api_key"]) == (0, 3, "swordfish")
    assert error == 'Using the stored options: episodes=3, api_key="(hidden)".\n'


def test_a_copy_of_the_agent_that_berus_did_not_make_is_the_users(run, arm):
    run(TRAIN)
    write("agent.py.txt", "Curve.PNG")
    assert "agent.py.txt" in run(TRAIN, "pull.py:Pull", "--force")[2]
    assert run(TRAIN, "ucb", "--force")[0] == 0
    assert {"X/agent.py.txt", "X/Curve.PNG"} < files().keys()


def test_a_module_that_is_imported_by_a_call_counts_too(run, arm):
    (arm.parent / "outer.py").write_text(
        "import importlib\nARM = importlib.import_module('.inner', __package__).ARM"
    )
    assert run(TRAIN, "pull.py:Pull")[0] == 0
    arm.write_text("ARM = 1")
    assert "has changed" in run(TRAIN, "pull.py:Pull")[2]
