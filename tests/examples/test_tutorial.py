"""Follows docs/tutorial.md, with the files and commands as the page has them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text("utf-8")
BLOCK = re.compile(r"(?:Save this as `(\S+)`:\n\n)?```(python|sh)\n(.*?)```", re.DOTALL)


def run(command, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path}
    result = subprocess.run(
        command, shell=True, cwd=folder, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, f"{command}\n{result.stdout}\n{result.stderr}"
    return result.stdout


def partial_scores(table):
    """The numbers marked `*`, by the name of their row."""
    rows = re.findall(r"^(\w+)((?: +\d\.\d\d\*)+) *$", table, re.MULTILINE)
    return {name: [float(cell[:-1]) for cell in cells.split()] for name, cells in rows}


@pytest.mark.long
def test_the_tutorial_gives_what_it_says(tmp_path):
    install, *blocks = BLOCK.findall(PAGE)
    assert "pip install" in install[2]
    commands, outputs = [], []
    for file, language, text in blocks:
        if language == "python":
            (tmp_path / file).write_text(text)
        else:
            commands.append(text)
            outputs.append(run(text, tmp_path))
    dqn, tests, sarsa, report = outputs

    assert "3 passed" in tests
    assert (tmp_path / "runs/dqn/bsuite_id_-_catch-0.csv").exists()
    assert run(commands[0], tmp_path) == dqn
    assert "sarsa.py:Sarsa" in (tmp_path / "report.html").read_text("utf-8")

    scores, shown = partial_scores(report), partial_scores(PAGE)
    assert scores["catch"] == partial_scores(dqn)["catch"] + partial_scores(sarsa)["catch"]
    assert min(scores["catch"]) > 0.7  # Both learn: a random agent scores about 0.
    assert scores == {name: pytest.approx(row, abs=0.1) for name, row in shown.items()}
