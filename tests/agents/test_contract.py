"""What every built-in agent must do.

Each runs with the options of `SMALL` that it has, and then those of `small/NAME.toml`, if any.
Compiling a learner takes seconds, so the quick tests of an agent share one run. The long ones
compile it twice more: restored from a checkpoint, and on Reverb.
"""

import contextlib
import dataclasses
import types
from pathlib import Path

import dm_env
import numpy as np
import pytest
import tree
from dm_env import specs
from exported import ExportedActor

import berus
from berus.agents import load_policy, make_agent
from berus.agents.runtime.checkpoint import Checkpoint
from berus.agents.runtime.registry import BUILT_IN, load_definition
from berus.toml_file import read_toml

SMALL = {
    "batch_size": 4,
    "burn_in": 1,
    "epochs": 2,
    "fused_updates": 3,
    "horizon": 2,
    "hidden_sizes": [8],
    "min_replay_size": 6,
    "replay_capacity": 30,
    "replay_length": 2,
    "rollout_length": 3,
    "sequence_length": 4,
    "sequence_period": 3,
    "updates_per_step": 1,
    "warm_up_steps": 5,
}
SLOW_TO_COMPILE = {"agent57", "icm", "imagination", "pwil", "randal", "unreal"}
NOT_EXPORTED = {
    "agent57": "intrinsic reward",
    "bsuite_specialist": "hash",
    "mcts": "tree search",
    "random": "at random",
    "sarsa_lambda": "folder of a training run",
    "ucb": "folder of a training run",
}
EPISODES = 8
ACTIONS = {
    "discrete": specs.DiscreteArray(3),
    "continuous": specs.BoundedArray([2], np.float32, [-1, 0], [1, 4]),
    "multi-discrete": specs.BoundedArray([2], np.int64, [0, -1], [1, 2]),
    "unbounded": specs.Array([2], np.float32),
    "nested": {"keys": specs.DiscreteArray(2), "force": specs.Array([2], np.float32)},
    "other": specs.Array([2], np.int32),
}
TOO_MANY_COMBINATIONS = specs.BoundedArray([2], np.int64, 0, 32)


class Walk(dm_env.Environment):
    """Nested observations. Episodes take three steps, and terminate and time out in turn."""

    def __init__(self, actions, poisoned=False):
        self._actions, self._poisoned, self._episodes = actions, poisoned, 0

    def reset(self):
        self._time, self._sum, self._episodes = 0, 0.0, self._episodes + 1
        return dm_env.restart(self._observation())

    def step(self, action):
        self._time, self._sum = self._time + 1, self._sum + self._actions.validate(action).sum()
        reward = 1e38 if self._poisoned else float(np.sin(self._sum))
        if self._time < 3:
            return dm_env.transition(reward, self._observation())
        end = dm_env.termination if self._episodes % 2 else dm_env.truncation
        return end(reward, self._observation())

    def _observation(self):
        place = np.full(2, np.inf) if self._poisoned else np.cos([self._sum, 2 * self._sum])
        return {"time": np.int32(self._time), "more": (np.uint8([60 * self._time]), place)}

    def observation_spec(self):
        more = (specs.Array([1], np.uint8), specs.BoundedArray([2], np.float64, -1, 1))
        return {"time": specs.DiscreteArray(4), "more": more}

    def action_spec(self):
        return self._actions


def play(actor, environment, episodes=EPISODES):
    log = berus.loggers.InMemoryLogger()
    berus.EnvironmentLoop(environment, actor, logger=log).run(num_episodes=episodes)
    return [float(row["episode_return"]) for row in log.data]


def saved(agent, folder):
    """Everything in its checkpoint but the table, in a form that `==` compares bit for bit."""
    agent.save_checkpoint(folder)
    state = Checkpoint.read(folder).state["agent"]
    state.pop("replay", None)
    return tree.map_structure(lambda x: x.tobytes() if isinstance(x, np.ndarray) else x, state)


def marks(name):
    return [pytest.mark.xdist_group(name), *[pytest.mark.long] * (name in SLOW_TO_COMPILE)]


@pytest.fixture(scope="module", params=[pytest.param(name, marks=marks(name)) for name in BUILT_IN])
def case(request, tmp_path_factory):
    name, folder = request.param, tmp_path_factory.mktemp(request.param)
    kind = load_definition(name)
    actions = ACTIONS[next(iter(kind.action_kinds))]
    spec = berus.make_environment_spec(Walk(actions))
    options = {field.name for field in dataclasses.fields(kind.Config)}
    config = {option: value for option, value in SMALL.items() if option in options}
    if (file := Path(__file__).parent / "small" / f"{name}.toml").exists():
        config |= read_toml(str(file))
    if "demonstrations" in options:
        config["demonstrations"] = str(folder / "episodes.npz")
        with contextlib.closing(berus.adders.EpisodeRecorder(config["demonstrations"])) as recorder:
            play(berus.testing.FakeActor(spec, adder=recorder), Walk(actions), 2)
    return types.SimpleNamespace(
        name=name,
        kind=kind,
        folder=folder,
        spec=spec,
        walk=lambda **options: Walk(actions, **options),
        make=lambda spec=spec, **options: make_agent(name, spec, config, **options),
    )


@pytest.fixture(scope="module")
def run(case):
    """A run in two halves, with a checkpoint after each."""
    with case.make(seed=1) as agent:
        start = saved(agent, case.folder / "start")
        first = play(agent, case.walk()), saved(agent, case.folder / "half")
        second = play(agent, case.walk()), saved(agent, case.folder / "end")
        yield types.SimpleNamespace(agent=agent, start=start, first=first, second=second)


@pytest.fixture(scope="module")
def resumed(case, run):
    with case.make(seed=2, restore=case.folder / "half") as agent:
        second = play(agent, case.walk()), saved(agent, case.folder / "resumed")
        yield types.SimpleNamespace(agent=agent, second=second)


def test_it_learns_on_nested_observations(case, run):
    weights = [state["networks"] for state in (run.start, run.first[1], run.second[1])]
    if case.name == "random":
        assert weights == [{}, {}, {}]
    else:
        assert weights[0] != weights[1] != weights[2]
    assert np.isfinite(list(run.agent.metrics.values())).all()


@pytest.mark.long
def test_a_restored_run_goes_on_bit_for_bit(run, resumed):
    assert resumed.second == run.second


@pytest.mark.long
def test_the_seed_fixes_a_run_and_evaluation_changes_nothing(case, run, resumed, tmp_path):
    """A new agent's state is run in one that is already compiled, and was made with seed 2."""
    agent = resumed.agent
    with case.make(seed=1) as new:
        agent.restore(new.save())
    assert (play(agent, case.walk()), saved(agent, tmp_path)) == run.first
    play(agent.evaluation_actor(seed=5), case.walk(), 2)
    assert (play(agent, case.walk()), saved(agent, tmp_path)) == run.second
    with case.make(seed=2) as other:
        assert saved(other, tmp_path) != run.start


def test_a_saved_policy_acts_the_same(case, run, tmp_path):
    run.agent.save_policy(tmp_path / "policy.npz")
    expected = play(run.agent.evaluation_actor(seed=3), case.walk())
    assert play(load_policy(tmp_path / "policy.npz", seed=3), case.walk()) == expected


@pytest.mark.long
@pytest.mark.parametrize("kind", ["onnx", "saved_model"])
def test_an_export_acts_the_same_or_is_refused_with_the_reason(case, run, tmp_path, kind):
    run.agent.save_policy(file := tmp_path / "policy.npz")
    if reason := NOT_EXPORTED.get(case.name):
        with pytest.raises(berus.UsageError, match=f"cannot be exported: .*{reason}"):
            berus.export(file, **{kind: tmp_path / "exported"})
        assert list(tmp_path.iterdir()) == [file]
        return
    berus.export(file, **{kind: tmp_path / "exported"})
    actor = ExportedActor(tmp_path / "exported")
    assert play(actor, case.walk()) == pytest.approx(play(load_policy(file), case.walk()), abs=1e-3)


@pytest.mark.long
def test_it_learns_from_recorded_episodes_if_it_uses_replay(case, run, tmp_path):
    with contextlib.closing(berus.adders.EpisodeRecorder(tmp_path / "episodes.npz")) as recorder:
        play(berus.testing.FakeActor(case.spec, adder=recorder), case.walk())
    if not isinstance(run.agent.definition.experience(), berus.agents.Replayed):
        for kind in "dataset", "demonstrations":
            with pytest.raises(berus.UsageError, match="does not learn from replay"):
                case.make(**{kind: tmp_path / "episodes.npz"})
        return
    with case.make(seed=1, dataset=tmp_path / "episodes.npz") as agent:
        assert np.isfinite(list(agent.learn(102).values())).all()
        assert agent._learner.updates_done == agent.steps == 102
        assert saved(agent, tmp_path / "saved")["networks"] != run.start["networks"]
        assert len(play(agent.evaluation_actor(), case.walk())) == EPISODES


@pytest.mark.long
def test_it_learns_on_reverb(case, run, tmp_path):
    pytest.importorskip("reverb")
    if run.agent._replay is None:
        pytest.skip("It uses no replay.")
    with case.make(seed=1, replay="reverb") as agent:
        play(agent, case.walk())
        assert agent._learner.updates_done > 0
        assert saved(agent, tmp_path)["networks"] != run.start["networks"]


def test_a_spec_that_it_cannot_take_is_refused(case):
    refused = [
        case.spec._replace(actions=actions)
        for kind, actions in (ACTIONS | {"multi-discrete": TOO_MANY_COMBINATIONS}).items()
        if kind not in case.kind.action_kinds and "other" not in case.kind.action_kinds
    ]
    if not case.kind.nested_rewards:
        refused.append(case.spec._replace(rewards={"points": case.spec.rewards}))
    if not refused:
        pytest.skip("It takes every spec.")
    for spec in refused:
        with pytest.raises(berus.UsageError, match=rf"^{case.name} needs .* can take it: .*random"):
            case.make(spec)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_non_finite_loss_stops_the_run_and_spares_the_checkpoint(
    case, resumed, tmp_path, monkeypatch
):
    with pytest.raises(FloatingPointError, match=r"observation\['more'\]\[1\]\[0\] is inf"):
        play(resumed.agent, case.walk(poisoned=True))
    if case.name in ("random", "ucb"):
        pytest.skip("It has no loss.")
    # What gets past that check, as in a table that was stored without it, meets the learner's own.
    monkeypatch.setattr("berus.agents.runtime.agent.check_timestep", lambda *_: None)
    folder = case.folder / "resumed"

    def go_on():
        for _ in range(5):
            play(resumed.agent, case.walk(poisoned=True))
        resumed.agent.save_checkpoint(folder)

    with pytest.raises(FloatingPointError, match=r"became (-?inf|nan)"):
        go_on()
    with case.make(restore=folder) as agent:
        assert saved(agent, tmp_path) == resumed.second[1]
