import json
import subprocess
import sys
from pathlib import Path

import pytest

import berus
from berus.cli import main, values

EXAMPLE = Path(__file__).parents[2] / "examples" / "numpy_agent.py"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("bsute", "Did you mean 'bsuite'?"),
        ("--verison", "Did you mean '--version'?"),
        ("bsuite random catch/0", "required: --out"),
        ("bsuite random catch/0 --otu out", "Did you mean '--out'?"),
        ("bsuite randon catch/0 --out out", "Did you mean 'random'?"),
        ("bsuite random cacth --out out", "Did you mean 'catch'?"),
        ("bsuite random catch/20 --out out", "Did you mean 'catch/19'?"),
        ("bsuite random catch/0 --out out --replay revreb", "Did you mean 'reverb'?"),
        ("bsuite random catch/0 --out out --workers 0", "at least 1"),
        ("bsuite random catch/0 --out out --episodes 0", "at least 1"),
        ("bsuite random catch/0 --out out --episodes many", "invalid int value: 'many'"),
        ("bsuite random catch/0 --out out --seed -1", "at least 0"),
        ("bsuite random catch/0 --out out --seed 1 --seeds 0-1", "not both"),
        ("bsuite random catch/0 --out out --seeds 4-0", "0-4 or 1,5,9"),
        ("bsuite random catch/0 --out out --seeds 0-2,1", "the value 1 twice"),
        ("bsuite random catch/0 --out out --seeds 0-99999999999", "over 500 runs"),
        ("bsuite random catch/0 --out out --shard 3/2", "from 1 to 2"),
        ("bsuite random catch/0 --out out --shard 0/0", "at least 1"),
        ("bsuite random catch/0 --out out --set rate", "KEY=VALUE"),
        ("bsuite random catch/0 --out out --set seed=1", "Use --seed"),
        ("bsuite random catch/0 --out out --grid rate=", "no values"),
        ("bsuite random mnist/0 --out out --mnist-dir .", "no train-images"),
        ("bsuite random catch/0 --out agent.py", "Cannot use agent.py as a folder"),
        ("bsuite dqn catch/0 --out out --set learnig_rate=1", "Did you mean 'learning_rate'?"),
        ("bsuite agent.py catch/0 --out out", "file.py:name"),
        ("bsuite agnet.py:make catch/0 --out out", "Did you mean 'agent.py'?"),
        ("bsuite agent.py:mkae catch/0 --out out", "Did you mean 'make'?"),
        ("bsuite agent:make catch/0 --out out --grid rat=1,2", "Did you mean 'rate'?"),
        ("bsuite --set rate=1 rat=2 agent:make catch/0 --out out", "Unknown option 'rat'"),
        ("bsuite broken.py:make catch/0 --out out", "broken.py, line 2)"),
        ("bsuite no_such.module:make catch/0 --out out", "No module named 'no_such'"),
    ],
)
def test_a_mistake_exits_2_with_advice_and_writes_nothing(line, advice, capsys):
    Path("agent.py").write_text("def make(spec, seed, rate=1): pass")
    Path("broken.py").write_text("\nimport no_such_framework")
    assert main(line.split()) == 2
    output = capsys.readouterr()
    assert advice in output.err
    assert "Traceback" not in output.err
    assert output.out == ""
    assert not Path("out").exists()


@pytest.mark.long
def test_the_numpy_example_learns_without_tensorflow(capsys):
    assert main(["bsuite", f"{EXAMPLE}:make_agent", "--out", "out", "catch/0", "--quiet"]) == 0
    output = capsys.readouterr()
    assert "catch" in output.out
    assert output.err == ""
    assert "tensorflow" not in json.loads(Path("out/run.json").read_text())["versions"]
    assert main(["report", "out", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["out"]["experiments"]["catch"] > 0.9


def test_the_numpy_example_runs_as_a_script():
    printed = subprocess.check_output([sys.executable, EXAMPLE], text=True)
    first, last = (float(line.split()[-1]) for line in printed.splitlines())
    assert first < 0.5 < last


def test_a_failed_id_exits_1_and_an_agents_text_stays_text(capsys):
    Path("agent.py").write_text("def make(spec, seed): print('[/b] hi'); raise KeyError('[red]')")
    assert main(["bsuite", "agent.py:make", "catch/0", "--out", "out"]) == 1
    output = capsys.readouterr()
    assert "[/b] hi" in output.err
    assert "catch/0: KeyError: '[red]'" in output.err
    assert "hi" not in output.out.split()


@pytest.mark.parametrize("words", [["--help"], ["bsuite", "--help"], ["report", "--help"]])
def test_help_loads_no_heavy_library(words):
    command = [sys.executable, "-X", "importtime", "-m", "berus", *words]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    assert ran.stdout.startswith("usage: berus")
    imported = {line.split("|")[-1].strip() for line in ran.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"numpy", "pandas", "rich", "tensorflow", "bsuite"}


def test_values():
    assert list(values.seeds("0-2,7")) == [0, 1, 2, 7]
    assert values.settings(["batch-size=8", "name=a=b"]) == {"batch_size": 8, "name": "a=b"}
    assert values.grid(["sizes=[64,64],(32,)", 'x=1e-3, none,"a,b"']) == {
        "sizes": [[64, 64], [32]],
        "x": [0.001, None, "a,b"],
    }


def test_a_wrong_name_in_a_file_is_matched_with_what_the_file_defines(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (file := tmp_path / "misnamed.py").write_text(
        "from os import popen\nclass PPO: ...\ndef Ppl(): ..."
    )
    with pytest.raises(berus.UsageError, match=r"Did you mean 'PPO'\? The choices are PPO, Ppl\."):
        berus.bsuite(f"{file}:Ppo", "catch/0", out=tmp_path / "out")
