"""`berus export`, from a training run to a program that has no berus."""

import json
import re
import subprocess
import sys
from pathlib import Path

import dm_env
import gymnasium
import numpy as np
import onnx
import pytest
import tensorflow as tf
from dm_env import specs
from exported import ExportedActor

import berus
from berus.agents import AgentDefinition, Decision, load_policy, make_agent
from berus.cli import main
from berus.exporting import onnx_ops
from berus.wrappers import NormalizeObservationWrapper

KINDS = ["onnx", pytest.param("saved_model", marks=pytest.mark.long)]
UNTRAINED = {"min_replay_size": 1000}
DIALS = {"lever": specs.DiscreteArray(2), "knobs": specs.BoundedArray([2], np.int64, -1, 1)}


class Noisy(dm_env.Environment):
    """Random observations far from unit scale, and a random mask in the field `mask`."""

    def __init__(self, seed, actions, mask=None, offset=50.0):
        self._rng, self._actions, self._mask = np.random.default_rng(seed), actions, mask
        self._offset, self._flags, self.taken = offset, 8 if isinstance(actions, dict) else 4, []

    def reset(self):
        self._time = 0
        return dm_env.restart(self._observation())

    def step(self, action):
        self.taken.append(np.concatenate([np.ravel(x) for x in tf.nest.flatten(action)]).tolist())
        self._time += 1
        end = dm_env.termination if self._time == 5 else dm_env.transition
        return end(self._rng.normal(), self._observation())

    def _observation(self):
        observation = {"place": self._offset + 9 * self._rng.normal(size=3)}
        observation["reward"] = np.int32(self._rng.integers(3))
        if self._mask:
            observation[self._mask] = self._rng.random(self._flags) < 0.6
        return observation

    def observation_spec(self):
        spec = {"place": specs.Array([3], np.float64), "reward": specs.DiscreteArray(3)}
        return spec | ({self._mask: specs.Array([self._flags], bool)} if self._mask else {})

    def action_spec(self):
        return self._actions


def train(agent, environment, out, config=UNTRAINED, steps=100, **options):
    berus.train(agent, environment, steps=steps, out=out, config=config, eval_episodes=1, **options)
    return out


def taken(actor, environment):
    berus.EnvironmentLoop(environment, actor, logger=berus.loggers.InMemoryLogger()).run(12)
    return environment.taken


@pytest.fixture(scope="module")
def cartpole(tmp_path_factory):
    return train("dqn", "gym:CartPole-v1", tmp_path_factory.mktemp("cartpole") / "run")


def test_the_command_writes_a_model_that_runs_without_berus(cartpole, tmp_path, capsys):
    file = tmp_path / "new" / "policy.onnx"
    assert main(["export", str(cartpole), "--onnx", str(file)]) == 0
    assert capsys.readouterr().out.splitlines() == [
        f"wrote {file}: the policy after 100 steps of training, checked on 256 decisions",
        "  input  observation: float32[batch, 4]",
        "  output action: int64[batch]",
    ]
    assert list(file.parent.iterdir()) == [file]
    observations = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
    program = (
        "import json, sys; sys.modules.update(berus=None, tensorflow=None); import onnxruntime\n"
        "session = onnxruntime.InferenceSession(sys.argv[1])\n"
        "print(session.run(['action'], {'observation': json.load(sys.stdin)})[0].tolist())"
    )
    command, text = [sys.executable, "-c", program, file], json.dumps(observations.tolist())
    found = json.loads(subprocess.check_output(command, input=text, text=True))
    assert found == list(map(load_policy(cartpole), observations))
    assert set(found) == {0, 1}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("offset", "dtype"), [(50.0, "float32"), (1e9, "float64")])
def test_the_normaliser_is_inside(kind, offset, dtype, tmp_path):
    actions = specs.BoundedArray([2], np.float32, [100, -1], [300, 0])

    def raw(seed):
        return Noisy(seed, actions, offset=offset)

    run = train("ddpg", lambda seed: NormalizeObservationWrapper(raw(seed)), tmp_path / "run")
    result = berus.export(run, **{kind: tmp_path / "exported"})
    assert result["inputs"] == {
        "place": ((None, 3), dtype),
        "observation_reward": ((None,), "int32"),
    }
    assert result["outputs"] == {"action": ((None, 2), "float32")}
    actor, expected = ExportedActor(tmp_path / "exported"), taken(load_policy(run), raw(7))
    slack = 0.01 * np.std(expected, axis=0)
    assert (abs(np.subtract(taken(actor, raw(7)), expected)) < slack).all()
    assert (np.min(expected, axis=0) >= [100, -1]).all()

    berus.export(run, **{kind: tmp_path / "bare"}, normalize=False)
    bare = taken(ExportedActor(tmp_path / "bare"), Noisy(7, actions))
    assert bare != taken(actor, Noisy(7, actions))
    expected = taken(load_policy(run, normalize=False), Noisy(7, actions))
    np.testing.assert_allclose(bare, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("mask", ["legal_actions", "action_mask"])
@pytest.mark.parametrize("actions", [specs.DiscreteArray(4), DIALS], ids=["one", "several"])
def test_masks_and_combined_actions_are_inside(kind, mask, actions, tmp_path):
    def environment(seed):
        return Noisy(seed, actions, mask, offset=0)

    run = train("dqn", environment, tmp_path / "run")
    result = berus.export(run, **{kind: tmp_path / "exported"})
    assert set(result["inputs"]) == {"place", "observation_reward", mask}
    found = taken(ExportedActor(tmp_path / "exported"), environment(7))
    assert found == taken(load_policy(run), environment(7))
    assert len(set(map(tuple, found))) > 3


@pytest.mark.parametrize("kind", KINDS)
def test_the_policies_that_learn_in_numpy(kind, tmp_path):
    def environment(seed):
        return Noisy(seed, specs.DiscreteArray(4), "action_mask", offset=0)

    tiles = {"low": [-20], "high": [20], "table_size": 7}  # So few that none is left at 0.
    for agent, config in ("sarsa_lambda", tiles), ("ucb", {}):
        run = train(agent, environment, tmp_path / agent, config, steps=400)
        berus.export(run, **{kind: run / "exported"})
        found = taken(ExportedActor(run / "exported"), environment(7))
        assert found == taken(load_policy(run), environment(7))
        assert len(set(map(tuple, found))) > 2


class Counting(AgentDefinition):
    """It acts by the rewards and the observations of two steps ago, with noise."""

    def initial_state(self, noise):
        return {"new": tf.fill([1, 1], 5.0), "old": tf.fill([1, 1], 7.0), "unread": tf.zeros([1])}

    def act(self, observation, situation):
        state = situation.state
        new = observation[:, :1] + situation.reward[:, None]
        action = tf.concat([state["old"], situation.noise.normal([1, 1])], axis=1)
        return Decision(action, {"new": new, "old": state["new"], "unread": state["unread"] + 1})


@pytest.fixture
def counting(tmp_path):
    number = specs.Array((), np.float32)
    spec = berus.specs.EnvironmentSpec(*[specs.Array([2], np.float32)] * 2, number, number)
    with make_agent(Counting, spec) as agent:
        agent.save_policy(tmp_path / "policy.npz")
    return tmp_path / "policy.npz"


@pytest.mark.parametrize("kind", KINDS)
def test_the_state_goes_in_and_out_and_each_row_has_its_own_noise(kind, counting, tmp_path):
    result = berus.export(counting, **{kind: tmp_path / "exported"})
    assert list(result["inputs"]) == ["observation", "reward", "state_new", "state_old"]
    assert list(result["outputs"]) == ["action", "next_state_new", "next_state_old"]
    actor = ExportedActor(tmp_path / "exported")
    assert {name: x.tolist() for name, x in actor.first.items()} == {
        "state_new": [[5]],
        "state_old": [[7]],
    }
    rows = np.arange(4000, dtype=np.float32)
    state = {"state_new": 2 * rows[:, None], "state_old": 3 * rows[:, None]}
    outputs = actor.run({"observation": np.c_[rows, -rows], "reward": 10 * rows, **state})
    np.testing.assert_array_equal(outputs["action"][:, 0], 3 * rows)
    np.testing.assert_array_equal(outputs["next_state_new"][:, 0], 11 * rows)
    np.testing.assert_array_equal(outputs["next_state_old"][:, 0], 2 * rows)
    assert outputs["action"][:, 1].std() == pytest.approx(1, abs=0.1)


def test_an_export_that_differs_is_not_written(cartpole, counting, tmp_path, monkeypatch):
    for policy, op, wrong in (cartpole, "ArgMax", "ArgMin"), (counting, "AddV2", "Sub"):
        monkeypatch.setitem(onnx_ops.RULES, op, onnx_ops.RULES[wrong])
        with pytest.raises(berus.UsageError, match=r"action differs .* in 32 of 32 trial episodes"):
            berus.export(policy, onnx=tmp_path / "out" / "policy.onnx")
        assert not list((tmp_path / "out").iterdir())


def test_last_is_the_latest_policy(cartpole, counting, tmp_path):
    (tmp_path / "best_policy.npz").write_bytes((cartpole / "best_policy.npz").read_bytes())
    for last, inputs in (False, 1), (True, 4):
        berus.export(tmp_path, onnx=tmp_path / f"{last}.onnx", last=last)
        assert len(onnx.load(tmp_path / f"{last}.onnx").graph.input) == inputs


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("RUN", "Say what to write"),
        ("RUN --onnx taken", "taken already exists"),
        ("RUN --saved-model .", r". already exists"),
        ("RUN --onnx same --saved-model same", "cannot hold both"),
        ("RUN --onnx a/b --saved-model a", "cannot hold both"),
        ("nowhere --onnx new", "no saved policy at nowhere"),
        ("taken --onnx new", "taken"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(
    cartpole, tmp_path, monkeypatch, capsys, words, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken").write_text("mine")
    assert main(["export", *(str(cartpole) if x == "RUN" else x for x in words.split())]) == 2
    assert message in capsys.readouterr().err
    assert [(x.name, x.read_text()) for x in tmp_path.iterdir()] == [("taken", "mine")]


def test_the_loop_in_the_docs_plays_an_episode(cartpole, tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs" / "export.md").read_text()
    [code] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    berus.export(cartpole, onnx="policy.onnx")
    exec(code, {})
    assert 8 <= float(capsys.readouterr().out) <= 500


@pytest.mark.parametrize("kind", KINDS)
def test_a_released_policy_is_exported(kind, tmp_path):
    run = Path(__file__).parents[1] / "data" / "training-v1"
    berus.export(run, **{kind: tmp_path / "exported"})
    actor, policy = ExportedActor(tmp_path / "exported"), load_policy(run)
    actor.observe_first(None)
    spec = berus.environments.load(json.loads((run / "run.json").read_text())["environment"])
    observations = np.random.default_rng(0).random((30, *spec.observation_spec().shape), "float32")
    assert list(map(actor.select_action, observations)) == list(map(policy, observations))


class Floors(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(3, start=-1)
    action_space = gymnasium.spaces.Discrete(3, start=9)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._floor = self.np_random.integers(-1, 2)
        return self._floor, {}

    def step(self, action):
        return self._floor, float(action == 10 + self._floor), True, False, {}


@pytest.mark.parametrize("kind", KINDS)
def test_a_discrete_space_counts_from_its_start(kind, tmp_path):
    run = train("sarsa_lambda", lambda seed: Floors(), tmp_path / "run", {"epsilon": 0.5}, 300)
    berus.export(run, **{kind: tmp_path / "exported"})
    outputs = ExportedActor(tmp_path / "exported").run({"observation": np.array([-1, 0, 1])})
    assert outputs["action"].tolist() == [9, 10, 11]
