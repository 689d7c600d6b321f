"""An agent outside berus whose policy is Python code, not a traced network."""

import collections
import os
import runpy
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import berus
from berus.agents import NumpyDefinition, Policy, load_policy, make_agent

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


class Counting(Policy):
    """Calls `learn(self)` after each step, and exports its `table`."""

    def __init__(self, table, learn=lambda policy: None):
        self.table, self.learn = table, learn

    def act(self, observations, steps):
        return [0] * len(observations)

    def observe(self, index, action, next_timestep):
        self.learn(self)

    def export(self):
        return {"table": self.table}

    @classmethod
    def load(cls, saved, rng):
        return cls(saved["table"])


@pytest.fixture
def counter(corridor):
    """Makes an agent from what its `table` starts as, its policy's part of it, and its update."""

    def make(first, learn, part=lambda table: table, policy_class=Counting, **options):
        class Counter(NumpyDefinition):
            def __init__(self, spec, config):
                super().__init__(spec, config)
                self.table = first()

            def make_policy(self, context):
                return policy_class(part(self.table), learn)

        return make_agent(Counter, berus.make_environment_spec(corridor()), **options)

    return make


def add_in_place(policy):
    policy.table += 1


def count(policy):
    policy.table[1, 2] = policy.table.get((1, 2), 0) + 1


def count_in_rows(policy):
    row = policy.table[1, 2]
    row[len(row) or "first"] += 1  # Its keys cannot be sorted.


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "agent",
    [
        (lambda: {"q": np.zeros(2)}, add_in_place, lambda table: table["q"]),
        (lambda: {"q": [np.zeros(2)]}, add_in_place, lambda table: table["q"][0]),
        (lambda: {"visits": {}}, count, lambda table: table["visits"]),
        (lambda: collections.defaultdict(collections.Counter), count_in_rows),
    ],
)
def test_the_parts_of_a_dict_are_restored_in_place(agent, counter, corridor, play, tmp_path):
    first = counter(*agent)
    play(first, corridor(), 3)
    first.save_checkpoint(tmp_path)
    second = counter(*agent, restore=tmp_path)
    for each in first, second:
        play(each, corridor(), 3)
    np.testing.assert_equal(second.definition.table, first.definition.table)


def test_keys_that_began_with_one_array_get_their_own_values(counter):
    agent = counter(lambda: dict.fromkeys("ab", np.zeros(1)), count)
    agent.definition.set_weights({"table": [{"a": np.ones(1), "b": np.full(1, 2.0)}]})
    assert agent.definition.table == {"a": 1, "b": 2}


@pytest.mark.filterwarnings("error")
def test_an_evaluation_policy_that_copies_the_weights_is_not_stale(counter):
    agent = counter(lambda: np.zeros(1), add_in_place, np.copy)
    assert agent.export_policy()["state"]["table"] == 0
    agent.definition.table += 1
    assert agent.export_policy()["state"]["table"] == 1


def replace(policy):
    policy.table = policy.table + 1


def append(policy):
    policy.table.append(1)


@pytest.mark.parametrize("save", ["save", "export_policy", "evaluation_actor"])
@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ((list, append), r"Counter\.table changes .* checkpoints do not hold it"),
        ((collections.UserDict, count), r"Counter\.table changes"),
        ((dict, count, lambda _: {}), "'table' of Counting changes .* untrained"),
        ((lambda: np.zeros(1), replace), "'table' of Counting changes .* untrained"),
    ],
)
def test_learning_that_saving_misses_is_named(agent, message, save, counter, corridor, play):
    agent = counter(*agent)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        getattr(agent, save)()
    play(agent, corridor(), 1)
    with pytest.warns(UserWarning, match=message):
        getattr(agent, save)()


@pytest.mark.filterwarnings("error")
def test_an_attribute_that_the_policy_saves_is_not_missed(counter, corridor, play):
    class Saving(Counting):
        def save(self):
            return {"steps": self.table}

    agent = counter(list, append, policy_class=Saving)
    play(agent, corridor(), 1)
    assert agent.save()["policy"]["steps"]


def test_each_run_is_evaluated_with_the_class_from_its_own_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    for action in "01":
        (file := tmp_path / action / "same_name.py").parent.mkdir()
        file.write_text(EXAMPLE.read_text().replace("[random_argmax(", f"[{action} * bool(("))
        file.write_text(file.read_text().replace("self.rng) for", "self.rng)) for"))
        options = {"out": file.parent / "run", "steps": 1, "eval_every": 0, "progress": False}
        berus.train(f"{file}:CountTable", "bsuite:bandit/0", **options)
    first, second = (berus.evaluate(tmp_path / action / "run")["mean_return"] for action in "01")
    assert first != second


def test_an_action_that_is_not_in_a_list_is_named(example, corridor, play, monkeypatch):
    monkeypatch.setattr(example["CountPolicy"], "act", lambda *_: 0)
    agent = make_agent(example["CountTable"], berus.make_environment_spec(corridor()))
    with pytest.raises(ValueError, match=r"CountPolicy\.act returned 0; expected a list"):
        play(agent, corridor(), 1)


@pytest.mark.long
def test_evaluation_from_another_folder_imports_the_class_or_says_where_it_looked(tmp_path):
    def run(folder, *arguments, **variables):
        command, env = [sys.executable, "-m", "berus", *arguments], os.environ | variables
        return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)

    shutil.copy(EXAMPLE, tmp_path)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    run(tmp_path, "train", "count_table.py:CountTable", "probe:value", "--out=run", "--steps=200")
    refused = run(elsewhere, "evaluate", "../run")
    assert refused.returncode == 2
    assert "evaluate from that folder" in refused.stderr
    assert "mean return 1 " in run(elsewhere, "evaluate", "../run", PYTHONPATH="..").stdout
