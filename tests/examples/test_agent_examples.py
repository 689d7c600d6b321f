import importlib.util
import runpy
from pathlib import Path

import pytest

import berus
from berus.scorecard.results import results_path

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.long
@pytest.mark.parametrize(
    "agent", ["custom_network.py:ResidualDQN", "new_agent.py:SoftSarsa", "torch_agent.py:TorchDQN"]
)
def test_an_example_agent_learns_catch(agent, tmp_path):
    if agent.startswith("torch") and importlib.util.find_spec("torch") is None:
        pytest.skip("PyTorch is not installed")
    berus.bsuite(f"{EXAMPLES}/{agent}", "catch/0", out=tmp_path, episodes=1000, progress=False)
    rows = [line.split(",") for line in results_path(tmp_path, "catch/0").read_text().split()[1:]]
    regret = {int(row[1]): float(row[-1]) for row in rows}
    assert (regret[1000] - regret[700]) / 300 < 0.8  # A random agent has 1.6.


def test_a_new_definition_takes_under_60_lines():
    assert len((EXAMPLES / "new_agent.py").read_text().splitlines()) < 60


@pytest.mark.long
def test_the_hand_written_learner_learns_catch():
    assert runpy.run_path(str(EXAMPLES / "actor_and_learner.py"))["main"](episodes=900) > 0.2
