"""An agent outside berus whose policy is Python code, not a traced network."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import berus
from berus.agents import load_policy, make_agent

EXAMPLE = Path(__file__).parents[2] / "examples" / "count_table.py"


@pytest.fixture
def example():
    return runpy.run_path(str(EXAMPLE))


def test_it_learns_and_a_restored_run_goes_on_bit_for_bit(example, corridor, play, tmp_path):
    spec = berus.make_environment_spec(corridor())
    agent = make_agent(example["CountTable"], spec, seed=1)
    play(agent, corridor(), 5)
    agent.save_checkpoint(tmp_path)
    expected = play(agent, corridor(), 100)
    assert play(agent.evaluation_actor(), corridor(), 3) == [1, 1, 1]

    restored = make_agent(example["CountTable"], spec, seed=2, restore=tmp_path)
    assert play(restored, corridor(), 100) == expected
    np.testing.assert_equal(restored.definition.table, agent.definition.table)


def test_evaluation_leaves_the_table_as_it_is(example, corridor, play):
    agent = make_agent(example["CountTable"], berus.make_environment_spec(corridor()))
    play(agent.evaluation_actor(), corridor(), 3)
    assert agent.definition.table == {}


def test_a_class_that_has_moved_is_asked_for(corridor, play, tmp_path):
    shutil.copy(EXAMPLE, tmp_path / "since_renamed.py")
    program = """
import berus, since_renamed
environment = berus.environments.load("bsuite:bandit/0", 0)
agent = berus.agents.make_agent(since_renamed.CountTable, berus.make_environment_spec(environment))
berus.EnvironmentLoop(environment, agent, logger=berus.loggers.InMemoryLogger()).run(200)
agent.save_policy("policy.npz")
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    with pytest.raises(berus.UsageError, match="class CountPolicy of the module since_renamed"):
        load_policy(tmp_path / "policy.npz")
    policy_class = runpy.run_path(str(EXAMPLE))["CountPolicy"]
    policy = load_policy(tmp_path / "policy.npz", policy_class=policy_class)
    assert play(policy, berus.environments.load("bsuite:bandit/0", 0), 3) == [1, 1, 1]


@pytest.mark.long
def test_a_run_is_resumed_evaluated_and_loaded_in_new_processes_without_tensorflow(tmp_path):
    def python(code):
        program = f"import berus, sys\n{code}\nassert 'tensorflow' not in sys.modules"
        command = [sys.executable, "-c", program]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()[-1]

    shutil.copy(EXAMPLE, tmp_path)
    train = "berus.train('count_table.py:CountTable', 'gym:CliffWalking-v1', out='run', steps={})"
    assert python(f"print({train.format(4000)}['steps'])") == "4000"
    assert python(f"print({train.format(12000)}['steps'])") == "12000"
    # The shortest way along the cliff has 13 steps.
    assert python("print(berus.evaluate('run', episodes=2)['mean_return'])") == "-13.0"
    assert python("print(berus.agents.load_policy('run')(36))") == "0"  # Up, from the start.
