"""The classes that docs/agents.md shows."""

import re
import sys
from pathlib import Path

import pytest

import berus

PAGE = Path(__file__).parents[2] / "docs" / "agents.md"


def train(name, folder, monkeypatch, **options):
    blocks = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
    [code] = [block for block in blocks if f"class {name}(" in block]
    (file := folder / f"{name.lower()}.py").write_text(code)
    monkeypatch.setattr(sys, "path", [*sys.path])
    options |= {"steps": 500, "eval_every": 0, "progress": False}
    berus.train(f"{file}:{name}", "probe:value?states=4", out=folder / "run", **options)
    return berus.evaluate(folder / "run", episodes=50)["mean_return"]


def test_a_subclass_with_an_option_and_a_loss_of_its_own(tmp_path, monkeypatch):
    assert train("Penalized", tmp_path, monkeypatch, config={"penalty": 0.1}) == 1
    assert "size" in (tmp_path / "run/logs/learner/logs.csv").read_text()


@pytest.mark.long
@pytest.mark.parametrize("envs", [1, 2])
def test_a_policy_in_python_around_a_network(envs, tmp_path, monkeypatch):
    assert train("BoltzmannDQN", tmp_path, monkeypatch, envs=envs) == 1
