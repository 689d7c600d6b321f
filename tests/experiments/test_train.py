import csv
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path
from unittest import mock

import dm_env
import numpy as np
import pytest
from dm_env import specs

import berus
from berus import adders, replay, wrappers
from berus.agents.runtime.checkpoint import Checkpoint
from berus.agents.runtime.saved_policy import read_policy
from berus.cli import main
from berus.environments.source import EnvironmentSource
from berus.experiments.training_loop import TrainingLoop

CATCH = "bsuite:catch/0"
SMALL = {"hidden_sizes": [16], "replay_capacity": 500}


class Sign(dm_env.Environment):
    """Two steps. The observation is `offset` plus or minus 1, and action 1 is right for plus."""

    def __init__(self, seed, offset=0.0, reward=1.0):
        self._rng, self._offset, self._reward = np.random.default_rng(seed), offset, reward

    def reset(self):
        self._time = 0
        return dm_env.restart(self._draw())

    def step(self, action):
        self._time += 1
        reward = self._reward * (action == self._plus)
        return (dm_env.termination if self._time == 2 else dm_env.transition)(reward, self._draw())

    def _draw(self):
        self._plus = self._rng.integers(2)
        return np.float32([self._offset + 2 * self._plus - 1])

    def observation_spec(self):
        return specs.Array([1], np.float32)

    def action_spec(self):
        return specs.DiscreteArray(2)


def train(agent="dqn", environment=Sign, **options):
    options.setdefault("config", SMALL if agent == "dqn" else {})
    return berus.train(agent, environment, progress=False, **{"steps": 600, **options})


def rows(folder, label):
    with (folder / "logs" / label / "logs.csv").open() as file:
        return list(csv.DictReader(file))


def weights(folder):
    networks = Checkpoint.read(folder / "checkpoint").state["agent"]["networks"]
    return b"".join(array.tobytes() for array in networks["network"])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    return folder, train(out=folder)


def test_a_run_learns_and_writes_its_folder(trained):
    folder, result = trained
    assert (result["steps"], result["episodes"]) == (600, 300)
    assert result["recent_return"] > 1.8
    assert result["best"] == {"set": "held_out", "steps": 600, "mean_return": 2}
    assert [row["steps"] for row in rows(folder, "evaluation")] == [
        str(60 * n) for n in range(1, 11)
    ]
    assert len(rows(folder, "train")) == 300
    assert float(rows(folder, "learner")[-1]["loss"]) < 1
    assert (folder / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert list((folder / "tensorboard").rglob("events.out.*"))


def test_the_policy_loads_in_one_line(trained):
    policy = berus.agents.load_policy(trained[0])
    assert [policy([-1.0]), policy([1.0]), policy.steps] == [0, 1, 600]


@pytest.mark.long
def test_evaluating_does_not_change_training(trained, tmp_path):
    train(out=tmp_path, eval_every=0)
    assert weights(tmp_path) == weights(trained[0])
    assert not (tmp_path / "best_policy.npz").exists()


def test_evaluating_leaves_the_global_generators_unchanged(tmp_path):
    class Unseeded(Sign):
        def step(self, action):
            return dm_env.termination(np.random.rand() + random.random(), self._draw())

    def returns(every):
        train(SaveableTally, Unseeded, out=tmp_path / str(every), steps=6, eval_every=every)
        return [row["episode_return"] for row in rows(tmp_path / str(every), "train")]

    assert returns(2) == returns(0)


def test_an_old_evaluation_is_not_passed_off_as_the_latest(tmp_path):
    assert train("random", out=tmp_path, steps=2)["evaluation"]
    assert train("random", out=tmp_path, steps=4, eval_every=0)["evaluation"] == {}


def test_ctrl_c_cuts_an_evaluation_short_and_the_next_call_makes_it_up(tmp_path):
    class Interrupting(Sign):
        def step(self, action):
            if os.environ.pop("INTERRUPT", None):
                signal.raise_signal(signal.SIGINT)
            return super().step(action)

    options = {"out": tmp_path, "steps": 4, "eval_every": 4, "eval_sets": {"a": Interrupting}}
    with mock.patch.dict(os.environ, INTERRUPT="1"), pytest.raises(KeyboardInterrupt):
        train("random", **options)
    assert rows(tmp_path, "evaluation") == []
    for _ in range(2):
        assert train("random", **options)["best"]["steps"] == 4
    assert [row["episodes"] for row in rows(tmp_path, "evaluation")] == ["10"]


def test_evaluation_closes_its_environment_once(trained):
    environment = Sign(0)
    with mock.patch.object(Sign, "close") as close:
        source = EnvironmentSource.of(lambda seed: environment, portable=False)
        berus.evaluate(trained[0], environment=source)
    assert close.call_count == 1


@pytest.mark.long
def test_subprocesses_change_nothing(tmp_path):
    for name in ("here", "there"):
        train(environment=CATCH, out=tmp_path / name, envs=3, subprocess=name == "there", steps=300)
    assert weights(tmp_path / "here") == weights(tmp_path / "there")


def test_more_steps_continue_and_the_same_steps_do_nothing(tmp_path):
    train(out=tmp_path, steps=200)
    first = weights(tmp_path)
    assert train(out=tmp_path, steps=200, force=True)["steps"] == 200
    assert weights(tmp_path) == first
    with (tmp_path / "logs/train/logs.csv").open("a") as log:  # As a kill would leave it.
        log.write(",".join(["202"] * len(rows(tmp_path, "train")[0])) + "\r\n2,1")
    assert train(out=tmp_path, steps=400)["episodes"] == 200
    assert [int(row["steps"]) for row in rows(tmp_path, "train")] == list(range(2, 401, 2))
    learner = Checkpoint.read(tmp_path / "checkpoint").state["agent"]["learner"]
    assert learner["counters"][1] == 256  # Four calls of 64, for steps 100 to 400.


def test_another_version_is_named_but_not_a_framework_that_one_process_never_imported(tmp_path):
    train("random", CATCH, out=tmp_path, steps=9)
    record = json.loads((file := tmp_path / "run.json").read_text())
    record["versions"] |= {"numpy": "0.1", "unused": "1"}
    file.write_text(json.dumps(record))
    with pytest.warns(UserWarning, match=rf'begun: numpy: was "0.1", is now "{np.__version__}".$'):
        train("random", CATCH, out=tmp_path, steps=18)


def test_changed_settings_are_refused_unless_forced(tmp_path):
    train("random", CATCH, out=tmp_path, steps=18)
    with pytest.raises(berus.UsageError, match="seed: was 0, is now 1"):
        train("random", CATCH, out=tmp_path, steps=27, seed=1)
    with pytest.raises(berus.UsageError, match=r'environment: was "bsuite:catch/0", is now'):
        train("random", "bsuite:bandit/0", out=tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    assert train("random", CATCH, out=tmp_path, steps=9, seed=1, force=True)["episodes"] == 1
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_file_may_move_but_its_options_may_not_change(tmp_path):
    text = "import berus\ndef make(seed, n):\n    return berus.environments.load('bsuite:catch/0')"
    for name in "ab":
        (tmp_path / f"{name}.py").write_text(text)
    train("random", f"{tmp_path}/a.py:make?n=1", out=tmp_path, steps=1)
    assert train("random", f"{tmp_path}/b.py:make?n=1", out=tmp_path, steps=2)["steps"] == 2
    with pytest.raises(berus.UsageError, match=r"was .*n=1.*is now .*n=2"):
        train("random", f"{tmp_path}/a.py:make?n=2", out=tmp_path, steps=3)


def test_force_starts_a_damaged_run_again_with_its_own_options(tmp_path):
    train("random", out=tmp_path, steps=2, seed=7)
    (tmp_path / "checkpoint/state.npz").write_bytes(b"PK")
    with pytest.raises(berus.UsageError, match=r"(?s)state.npz is damaged.*--out.*--force"):
        train("random", out=tmp_path, steps=4)
    assert train("random", out=tmp_path, steps=1, force=True)["steps"] == 1
    assert json.loads((tmp_path / "run.json").read_text())["seed"] == 7


def test_init_from_says_when_it_has_no_effect(trained, tmp_path):
    train("random", out=tmp_path, steps=1)
    with pytest.warns(UserWarning, match="--init-from .* has no effect"):
        train("random", out=tmp_path, steps=1, init_from=trained[0])
    with pytest.raises(berus.UsageError, match="is missing"):
        train("random", out=tmp_path / "new", init_from=trained[0] / "policy.npz")


def test_a_start_that_was_cut_short_starts_again(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(TrainingLoop, "write_checkpoint", mock.Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            train("random", out=tmp_path)
    assert train("random", out=tmp_path, steps=4)["episodes"] == 2


def test_a_run_stored_in_format_1_opens_whole(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "data/training-v1", tmp_path / "run")
    episodes = adders.load_episodes(folder / "episodes.npz")
    assert [len(episode.steps) for episode in episodes] == [9, 9, 9]
    policy = berus.agents.load_policy(folder)
    for first, steps in episodes:
        seen = [first.observation, *(step.next_timestep.observation for step in steps[:-1])]
        assert list(map(policy, seen)) == [step.action for step in steps]
    config = {"hidden_sizes": [8], "replay_capacity": 100}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Since .* was begun")  # With other versions, perhaps.
        assert train(environment=CATCH, out=folder, config=config, steps=198)["episodes"] == 22
    learner = Checkpoint.read(folder / "checkpoint").state["agent"]["learner"]
    [adams_steps] = [value for value in learner["optimizer-loss"] if not value.ndim]
    assert learner["counters"][1] == adams_steps == 96


def test_an_edited_environment_file_resumes_with_a_warning(tmp_path):
    file = tmp_path / "environment.py"
    file.write_text(
        f"import berus\ndef make(seed):\n    return berus.environments.load({CATCH!r})\n"
    )
    train("random", f"{file}:make", out=tmp_path / "run", steps=9)
    file.write_text(file.read_text() + "# A remark.\n")
    with pytest.warns(UserWarning, match="the code of .*environment.py:make, or of .* has changed"):
        assert train("random", f"{file}:make", out=tmp_path / "run", steps=18)["episodes"] == 2
    assert berus.evaluate(tmp_path / "run", episodes=1)["mean_length"] == 9


@pytest.mark.long
@pytest.mark.parametrize("pattern", ["state.npz", "replay-*"])
@pytest.mark.parametrize("damage", ["cut", "flip", "delete"])
def test_a_damaged_checkpoint_is_reported_and_left_unchanged(tmp_path, pattern, damage):
    train(out=tmp_path, steps=40, eval_every=0)
    [file] = (tmp_path / "checkpoint").glob(pattern)
    content = bytearray(file.read_bytes())
    content[100] ^= 1
    file.write_bytes(content[:-50] if damage == "cut" else content)
    if damage == "delete":
        file.unlink()
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*") if path.is_file()}
    with pytest.raises(berus.UsageError, match=f"Cannot resume .*{file.name} is (damaged|missing)"):
        train(out=tmp_path, steps=80)
    assert before == {path: path.read_bytes() for path in before}


def test_init_from_takes_the_weights_and_nothing_else(trained, tmp_path):
    result = train(out=tmp_path / "new", steps=10, init_from=trained[0], seed=5)
    assert (result["steps"], result["best"]["mean_return"]) == (10, 2)
    assert weights(tmp_path / "new") == weights(trained[0])
    with pytest.raises(berus.UsageError, match="do not fit"):
        train(out=tmp_path / "wide", init_from=trained[0], config={"hidden_sizes": [4]})


def test_the_first_set_picks_the_best_policy(tmp_path):
    sets = {"opposite": lambda seed: Sign(seed, reward=-1.0), "both": [Sign, Sign]}
    result = train(out=tmp_path, eval_sets=sets)
    latest = result["evaluation"]
    assert (latest["opposite"]["mean_return"], latest["both"]["episodes"]) == (-2, 20)
    scores = [
        float(r["mean_return"]) for r in rows(tmp_path, "evaluation") if r["set"] == "opposite"
    ]
    assert result["best"]["mean_return"] == max(scores) > -2
    assert berus.evaluate(tmp_path, environment=Sign)["steps"] == result["best"]["steps"]
    assert berus.evaluate(tmp_path, environment=Sign, last=True)["steps"] == 600


def test_a_set_that_does_not_fit_is_refused_before_training(tmp_path):
    with pytest.raises(berus.UsageError, match=r"observation is shape \(10, 5\) there"):
        train(out=tmp_path / "run", eval_sets={"other": CATCH})
    assert not (tmp_path / "run").exists()


@pytest.mark.long
def test_normalisers_are_saved_and_frozen_for_evaluation(tmp_path):
    def factory(seed):
        scaled = wrappers.NormalizeRewardWrapper(Sign(seed, offset=1000.0, reward=50.0))
        return wrappers.NormalizeObservationWrapper(scaled)

    def seen():
        return Checkpoint.read(tmp_path / "checkpoint").state["training"]["wrappers"][0][0]

    train(environment=factory, out=tmp_path, steps=400)
    assert train(environment=factory, out=tmp_path)["best"]["mean_return"] == 100
    [weight] = [value for name, value in seen().items() if name.endswith("weight")]
    assert weight == 900  # Three observations an episode, and none from evaluation.
    assert berus.evaluate(tmp_path, environment=factory)["returns"] == [100] * 10


def test_recorded_episodes_load_into_a_table(trained, tmp_path):
    file = tmp_path / "new/episodes.npz"
    berus.evaluate(trained[0], environment=Sign, episodes=3, record=file)
    tables = replay.make_replay(replay.Table.queue())
    adder = adders.NStepTransitionAdder(tables, 1, 1.0)
    for episode in adders.load_episodes(file):
        episode.feed(adder)
    batch = tables.sample(6).data
    assert (batch.reward.tolist(), batch.discount.tolist()) == ([1] * 6, [1, 0] * 3)
    np.testing.assert_array_equal(batch.action, batch.observation[:, 0] > 0)
    np.testing.assert_array_equal(batch.next_observation[::2], batch.observation[1::2])
    with pytest.raises(berus.UsageError, match="already exists"):
        berus.evaluate(trained[0], environment=Sign, record=file)


def test_an_endless_episode_is_cut_in_evaluation(tmp_path):
    class Endless(Sign):
        def step(self, action):
            return dm_env.transition(1.0, self._draw())

    result = train("random", Endless, out=tmp_path, steps=5, eval_episode_limit=7)
    assert (result["recent_return"], result["best"]["mean_return"]) == (None, 7)


class Tally(berus.Actor):
    """Takes action 1 once it has seen 10 steps."""

    def __init__(self, spec, seed):
        self.seen = 0

    def select_action(self, observation):
        return int(self.seen >= 10)

    def observe_first(self, timestep):
        pass

    def observe(self, action, next_timestep):
        pass

    def update(self, wait=False):
        self.seen += 1


class SaveableTally(Tally):
    def save(self):
        return {"seen": self.seen}

    def restore(self, state):
        self.seen = state["seen"]


def test_a_factorys_actor_resumes_and_is_evaluated_through_its_own_state(tmp_path):
    train(SaveableTally, out=tmp_path, steps=6)
    train(SaveableTally, out=tmp_path, steps=12)
    assert Checkpoint.read(tmp_path / "checkpoint").agent["actor"] == {"seen": 12}
    file = tmp_path / "episodes.npz"
    berus.evaluate(tmp_path, environment=Sign, agent=SaveableTally, last=True, record=file)
    assert {int(step.action) for e in adders.load_episodes(file) for step in e.steps} == {1}


def small_dqn(spec, seed):
    return berus.agents.make_agent("dqn", spec, SMALL, seed=seed)


@pytest.mark.long
def test_a_factory_that_returns_a_built_in_agent_runs_as_that_agent_does(tmp_path):
    named, made = tmp_path / "named", tmp_path / "made"
    for steps in 150, 250:
        options = {"steps": steps, "eval_every": 125}
        assert train(small_dqn, out=made, **options) == train(out=named, **options)
    assert weights(made) == weights(named)
    assert len(list((made / "checkpoint").glob("replay-*"))) == 1
    assert read_policy(made / "policy.npz").keys() == read_policy(named / "policy.npz").keys()
    assert berus.evaluate(made, environment=Sign) == berus.evaluate(named, environment=Sign)
    assert berus.agents.load_policy(made, seed=1)([1.0]) == 1


def test_a_factorys_built_in_agent_must_be_made_for_all_the_environments(tmp_path):
    with pytest.raises(berus.UsageError, match=r"num_environments=1, .* needs num_environments=2"):
        train(lambda spec, seed: berus.agents.make_agent("random", spec), out=tmp_path, envs=2)


class Holder(Tally):
    """It passes its steps to a built-in agent, and notes that one's table at each `restore`."""

    def __init__(self, spec, seed):
        super().__init__(spec, seed)
        self.agent, self.restored_items = small_dqn(spec, seed), None
        self.observe_first, self.observe = self.agent.observe_first, self.agent.observe

    def save(self):
        return self.agent.save(), self.restored_items

    def restore(self, state):
        self.agent.restore(state[0])
        self.restored_items = self.agent._replay.size()


@pytest.mark.long
def test_an_actor_that_holds_a_built_in_agent_can_save_it(tmp_path):
    for steps in 4, 6:
        assert train(Holder, out=tmp_path, steps=steps, eval_every=6)["best"]["steps"] == steps
    state, restored_items = Checkpoint.read(tmp_path / "checkpoint").agent["actor"]
    assert (state["steps"], restored_items) == (6, 4)


class Forwarding:
    def __init__(self, spec, seed):
        config = {"rollout_length": 4, "hidden_sizes": [4]}
        self.agent = berus.agents.make_agent("a2c", spec, config, seed=seed)

    def __getattr__(self, name):
        return getattr(self.agent, name)


@pytest.mark.long
def test_evaluation_does_not_fill_the_rollout_of_a_wrapped_agent(tmp_path):
    result = train(Forwarding, out=tmp_path, steps=4, eval_every=4)
    assert result["evaluation"]["held_out"]["episodes"] == 10
    assert berus.evaluate(tmp_path, agent=Forwarding, environment=Sign)["episodes"] == 10


def test_a_factorys_actor_is_shown_its_environment(tmp_path):
    class Planning(SaveableTally):
        environments = ()

        def attach_environments(self, environments):
            self.environments = environments

        def save(self):
            return len(self.environments)

    train(Planning, out=tmp_path, steps=2, eval_every=0)
    assert Checkpoint.read(tmp_path / "checkpoint").agent["actor"] == 1


def test_an_actor_without_a_state_trains_but_does_not_pretend_to_resume(tmp_path):
    assert train(Tally, out=tmp_path, steps=6)["evaluation"] == {}
    with pytest.raises(berus.UsageError, match=r"save\(\) and restore"):
        train(Tally, out=tmp_path, steps=12)


@pytest.mark.long
def test_the_command_line_with_a_config_file(tmp_path, capsys):
    text = "steps = 90\r\nhidden-sizes = [8]\r\nepsilon = 1\r\n"
    text += '[eval_sets]\r\nnoisy = "bsuite:catch_noise/0"'
    (tmp_path / "c.toml").write_bytes(text.encode("utf-8-sig"))
    out = str(tmp_path / "run")
    words = ["train", "dqn", CATCH, "--out", out, "--config", str(tmp_path / "c.toml")]
    assert main([*words, "--set", "epsilon=0.5", "--steps", "180"]) == 0
    printed = capsys.readouterr()
    assert printed.out.startswith("180 steps, 20 episodes\n")
    assert "step 180: mean return noisy" in printed.err
    config = json.loads((tmp_path / "run/run.json").read_text())["config"]
    assert (config["hidden_sizes"], config["epsilon"]) == ([8], 0.5)
    assert main(["evaluate", out, "--episodes", "3", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["episodes"], result["mean_length"]) == (3, 9)
    assert result["mean_return"] == pytest.approx(np.mean(result["returns"]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"learning_rat = 1", "Did you mean 'learning_rate'"),
        (b"step = 1", "Did you mean 'steps'"),
        (b"steps = 1\nepsilon = 0,5", "line 2"),
        (b"steps = 1\nepsilon = '0.5'", "must be a finite number"),
        (b"steps = 1\nsubprocess = 'no'", "must be true or false"),
        (b"steps = 1\neval_sets = 'a'", "eval_sets"),
        (b"steps = 1\ninit_from = 3", "init_from"),
        ("steps = 1".encode("utf-16"), "Save it as UTF-8"),
        (b"#" * 70_000, "over 64 KiB"),
        (b"a = " + b"[" * 9000, "nested too deeply"),
        (b"", "--steps"),
        (b"eval-every = 1\neval_every = 2", "sets eval_every twice"),
        (b"steps = " + b"9" * 5000, "not valid TOML"),
    ],
    ids=range(13),
)
def test_mistakes_in_a_config_file(tmp_path, capsys, content, message):
    (tmp_path / "c.toml").write_bytes(content)
    words = ["--out", str(tmp_path / "run"), "--config", str(tmp_path / "c.toml")]
    assert main(["train", "dqn", CATCH, *words]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.long
def test_a_non_finite_loss_exits_1_and_keeps_the_last_checkpoint(tmp_path, capsys):
    words = ["train", "dqn", CATCH, "--out", str(tmp_path), "--set", "learning_rate=1e30"]
    assert main([*words, "--steps", "90"]) == 0
    good = weights(tmp_path)
    assert main([*words, "--steps", "900"]) == 1
    assert "The loss 'loss' became" in capsys.readouterr().err
    assert weights(tmp_path) == good


def test_agents_lists_options_from_their_one_declaration(capsys):
    assert main(["agents"]) == main(["agents", "dqn"]) == 0
    printed = capsys.readouterr().out
    assert re.search("^random +Uniformly random", printed)
    assert "  target_period=4\n      Updates between copies to the target network.\n" in printed
    assert "  hidden_sizes=[50,50]\n" in printed
    assert main(["agents", "dnq"]) == 2


@pytest.mark.long
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_resumes(tmp_path, how):
    words = ["train", "random", CATCH, "--out", str(tmp_path), "--quiet", "--eval-every", "0"]
    period = "1000" if how == signal.SIGINT else "0.1"
    command = [sys.executable, "-m", "berus", *words, "--checkpoint-seconds", period]
    with subprocess.Popen([*command, "--steps", "1e9"], stderr=subprocess.PIPE) as process:
        try:
            log = tmp_path / ("logs/train/logs.csv" if how == signal.SIGINT else "policy.npz")
            while process.poll() is None and not (log.exists() and log.stat().st_size):
                time.sleep(0.05)
            assert main([*words, "--steps", "9"]) == 2  # The folder is in use.
            os.kill(process.pid, how)
            assert process.wait(60) == (130 if how == signal.SIGINT else -9)
        finally:
            process.kill()
    saved = Checkpoint.read(tmp_path / "checkpoint").state["training"]["counts"]
    if how == signal.SIGINT:
        assert saved.get("episodes") == len(rows(tmp_path, "train"))
    assert main([*words, "--steps", str(saved["steps"] + 90)]) == 0
    episodes = [int(row["episodes"]) for row in rows(tmp_path, "train")]
    assert episodes == list(range(1, saved.get("episodes", 0) + 11))
