import csv
import json
import re
from pathlib import Path

import dm_env
import numpy as np
import pytest
import tensorflow as tf
import tree
from exported import ExportedActor

import berus
from berus.agents import load_policy, make_agent, make_team
from berus.agents.runtime.checkpoint import Checkpoint
from berus.cli import main
from berus.loggers import NoOpLogger
from berus.readings import with_readings
from berus.types import OLT, Transition

pytest.importorskip("pettingzoo")

GAME = "pettingzoo:classic/tictactoe"
IDLE = {"min_replay_size": 1, "updates_per_step": 1e-9}


@pytest.fixture(scope="module")
def game_spec():
    return berus.make_multi_agent_spec(berus.environments.load(GAME))


@pytest.mark.parametrize(
    ("name", "config"), [("dqn", {"epsilon": 0.5}), ("ppo", {}), ("random", {})]
)
def test_no_action_in_10_000_is_illegal(game_spec, name, config):
    rng, taken = np.random.default_rng(0), set()
    agent = make_agent(name, game_spec.agents["player_1"], config, num_environments=100)
    for _ in range(100):
        masks = (rng.random((100, 9)) < 0.3) | np.eye(9, dtype=bool)[rng.integers(9, size=100)]
        boards = rng.integers(2, size=(100, 3, 3, 2), dtype=np.int8)
        actions = agent.select_actions(
            [OLT(*p, np.False_) for p in zip(boards, masks, strict=True)]
        )
        assert masks[np.arange(100), actions].all()
        taken.update(map(int, actions))
    assert len(taken) == 9


@pytest.mark.parametrize("double", [False, True])
def test_no_illegal_action_is_in_a_bootstrap(game_spec, double):
    definition = make_agent("dqn", game_spec.agents["player_1"], {"double": double}).definition
    definition.network = definition.target_network = lambda _: tf.range(9.0)[None]
    seen = OLT((), tf.constant([[True, False, True] + [False] * 6]), ())
    batch = Transition(seen, tf.constant([0]), tf.zeros(1), tf.ones(1), seen)
    assert definition.loss(batch, None).priorities.numpy() == pytest.approx([0.99 * 2])


def test_an_agent_that_leaves_stores_its_last_step_and_nothing_after(shifts):
    environment = shifts(truncated=True)
    spec = berus.make_multi_agent_spec(environment)
    with make_team("dqn", spec, IDLE | {"n_step": 3, "discount": 1}, shared_weights=True) as team:
        berus.ParallelLoop(environment, team, logger=NoOpLogger()).run_episode()
        table = team.actors["b"]._replay
        assert table.size() == 4 + 2 + 3
        data = table.sample(500).data
    pairs = set(zip(data.observation[0].tolist(), data.next_observation[0].tolist(), strict=True))
    assert pairs == {
        *[(10, 13), (11, 14), (12, 14), (13, 14)],
        *[(20, 22), (21, 22)],
        *[(31, 34), (32, 34), (33, 34)],
    }
    assert data.discount.all()
    assert not data.next_observation.terminal.any()


@pytest.mark.long
def test_a_batch_with_no_valid_row_gives_a_zero_loss(shifts, diaries):
    environment = shifts()
    spec = berus.make_multi_agent_spec(environment)
    agent = make_agent("ppo", spec.agents["b"], {"rollout_length": 4, "entropy_cost": 0.1})
    before = [variable.numpy() for variable in agent.definition.network.variables]
    nothing = [
        np.zeros((1, 4, 1, *leaf.shape), leaf.dtype)
        for leaf in tree.flatten(agent._buffer.signature)
    ]
    assert agent._learner.learn(nothing).metrics["loss"] == 0
    tree.map_structure(np.testing.assert_array_equal, before, [*agent.definition.network.variables])

    items = berus.adders.ItemList()
    adder = berus.adders.ParallelNStepTransitionAdder(items, 1, 1.0)
    berus.ParallelLoop(environment, diaries(environment), logger=NoOpLogger(), adder=adder).run(1)
    mask = [item.mask["b"] for item in items[2:]]
    assert berus.losses.masked_mean(tf.constant([np.nan, 1.0]), tf.constant(mask)) == 0


def test_agents_that_share_weights_keep_their_own_memory_while_they_wait(script):
    environment = script("abaabbb")
    spec = berus.make_multi_agent_spec(environment)
    # A scale that learning updates would also make the two differ.
    unscaled = {"observation.observation": "numbers"}
    spec = spec._replace(agents={a: with_readings(x, unscaled) for a, x in spec.agents.items()})
    team = make_team("a2c", spec, {"lstm_size": 4, "rollout_length": 4}, shared_weights=True)
    berus.TurnBasedLoop(environment, team, logger=NoOpLogger(), should_update=False).run_episode()
    agent = team.actors["a"]
    rollout = tree.unflatten_as(
        agent._buffer.signature, [x[0] for x in agent._buffer.sample().data]
    )
    assert rollout.observation.observation.T.tolist() == [[0, 2, 3, 0], [1, 4, 5, 6]]
    chosen = tree.map_structure(tf.constant, rollout)
    after = agent.definition.unroll(chosen).states.hidden.numpy()
    stored, real = rollout.extras["state"].hidden, rollout.mask[1:]
    np.testing.assert_allclose(stored[1:][real], after[:-1][real], atol=1e-6)
    np.testing.assert_array_equal(rollout.extras["sample"][..., 0], rollout.action)


@pytest.mark.long
def test_the_order_of_the_agents_changes_nothing(shifts):
    def weights(spans):
        environment = shifts(spans)
        spec = berus.make_multi_agent_spec(environment)
        team = make_team(
            "dqn", spec, {"min_replay_size": 5, "fused_updates": 2}, shared_weights=True
        )
        berus.ParallelLoop(environment, team, logger=NoOpLogger()).run(num_episodes=4)
        assert team.actors["a"].metrics
        return [
            variable.numpy().tolist() for variable in team.actors["a"].definition.network.variables
        ]

    assert weights({"a": (0, 3), "b": (0, 2)}) == weights({"b": (0, 2), "a": (0, 3)})


class OwnNumber(dm_env.Environment):
    """One step. Agents 0 and 1 see the same, but each is paid only for its own number."""

    def reset(self):
        return dm_env.restart(self._seen(False))

    def step(self, action):
        return dm_env.termination({a: float(action[a] == a) for a in (0, 1)}, self._seen(True))

    def _seen(self, terminal):
        return dict.fromkeys((0, 1), OLT(np.float32(1), np.ones(2, bool), np.bool_(terminal)))

    def observation_spec(self):
        return tree.map_structure(lambda x: dm_env.specs.Array(x.shape, x.dtype), self._seen(False))

    def action_spec(self):
        return dict.fromkeys((0, 1), dm_env.specs.DiscreteArray(2))

    def reward_spec(self):
        return dict.fromkeys((0, 1), dm_env.specs.Array((), float))

    discount_spec = reward_spec


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "config", "shared", "expected"),
    [
        ("dqn", {"epsilon": 0.3}, False, 2),
        ("dqn", {"epsilon": 0.3}, True, 1),
        ("ppo", {"rollout_length": 16, "learning_rate": 0.01, "epochs": 1}, False, 2),
    ],
)
def test_separate_weights_can_learn_different_actions(tmp_path, name, config, shared, expected):
    options = {"config": config, "shared_weights": shared, "envs": 2, "eval_every": 0}
    berus.train(name, OwnNumber, out=tmp_path, steps=500, progress=False, **options)
    assert berus.evaluate(tmp_path, environment=OwnNumber)["mean_return"] == expected
    if not shared:
        seen = OwnNumber().reset().observation
        assert [load_policy(tmp_path, agent=a)(seen[a]) for a in (0, 1)] == [0, 1]
        with pytest.raises(berus.UsageError, match=r"Give agent= or --agent, one of \[0, 1\]"):
            load_policy(tmp_path)
        for a in 0, 1:
            berus.export(tmp_path, onnx=tmp_path / f"{a}.onnx", agent=str(a))
            actor = ExportedActor(tmp_path / f"{a}.onnx")
            actor.observe_first(None)
            assert actor.select_action(seen[a]._asdict()) == a


@pytest.mark.long
@pytest.mark.parametrize(("shared", "groups"), [(False, [[0], [1]]), (True, [[0, 1]])])
def test_a_team_is_saveable(shared, groups):
    def returns(team):
        loop = berus.ParallelLoop(OwnNumber(), team, logger=NoOpLogger())
        return [loop.run_episode()["episode_return"] for _ in range(10)]

    spec, config = berus.make_multi_agent_spec(OwnNumber()), {"epsilon": 1}
    team, other = (make_team("dqn", spec, config, shared_weights=shared, seed=s) for s in (0, 1))
    assert isinstance(team, berus.Saveable)
    returns(team)
    state = team.save()
    assert [member["agents"] for member in state["members"]] == groups
    expected = returns(team)
    other.restore(state)
    assert other.actors[1]._replay.size() == 20 // len(groups)
    assert returns(other) == expected
    with pytest.raises(berus.UsageError, match="this team has no such actor"):
        make_team("random", spec, shared_weights=not shared).restore(state)


@pytest.mark.long
def test_a_teams_checkpoint_is_one_state_file_and_a_file_for_each_table(tmp_path):
    def train(agent, out, steps, **options):
        berus.train(agent, OwnNumber, out=tmp_path / out, steps=steps, progress=False, **options)
        members = Checkpoint.read(tmp_path / out / "checkpoint").agent["members"]
        return [member["state"] for member in members]

    def factory(spec, seed):
        return make_agent("dqn", spec, seed=seed)

    train(factory, "a", 3, eval_every=0)
    states = train(factory, "a", 5, eval_every=5)
    assert [state["steps"] for state in states] == [5, 5]
    names = {path.name for path in (tmp_path / "a/checkpoint").iterdir()}
    assert names == {"state.npz", *(state["replay"].name for state in states)}
    assert len(names) == 3
    assert load_policy(tmp_path / "a", agent=1).steps == 5
    started = train("dqn", "b", 1, seed=9, eval_every=0, init_from=tmp_path / "a")
    np.testing.assert_equal([s["networks"] for s in started], [s["networks"] for s in states])


def test_a_team_whose_own_agent_has_no_state_does_not_pretend_to_resume(tmp_path):
    def train(steps):
        options = {"out": tmp_path, "steps": steps, "players": {1: "random"}, "progress": False}
        berus.train(lambda spec, seed: berus.testing.FakeActor(spec), OwnNumber, **options)

    train(2)
    with pytest.raises(berus.UsageError, match=r"save\(\) and restore"):
        train(4)


@pytest.mark.long
def test_the_commands_mix_players_and_resume(tmp_path, capsys):
    own = f"{Path(__file__).parents[2]}/examples/several_agents.py:first_free_square"
    words = ["train", "dqn", GAME, "--out", str(tmp_path), "--quiet", "--eval-every", "1000"]
    words += ["--set", "epsilon=0.3"]
    assert main([*words, "--player", f"player_2={own}", "--steps", "1000"]) == 0
    assert main([*words, "--player", "player_2=random", "--steps", "2000"]) == 2
    assert "players: was" in capsys.readouterr().err
    assert main([*words, "--steps", "3000"]) == 0
    [member] = Checkpoint.read(tmp_path / "checkpoint").agent["members"]
    assert member["state"]["steps"] > 1500
    with (tmp_path / "logs/train/logs.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert all(row["episode_return"] == row["episode_return/player_1"] for row in rows)

    def evaluated(*more):
        capsys.readouterr()
        assert main(["evaluate", str(tmp_path), "--json", "--episodes", "60", *more]) == 0
        return json.loads(capsys.readouterr().out)

    result = evaluated()
    assert (result["mean_return"], result["mean_return/player_2"]) == (1, -1)
    assert len(set(evaluated("--player", "player_2=random")["returns/player_1"])) > 1
    assert main(["evaluate", str(tmp_path), "--player", "player_3=random"]) == 2
    assert "'player_3'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("agent", "environment", "options", "message"),
    [
        ("ucb", GAME, {}, "only in environments with one agent"),
        ("dqn", "probe:value", {"shared_weights": True}, "several agents"),
        ("dqn", GAME, {"players": dict.fromkeys(["player_1", "player_2"], "random")}, "have none"),
    ],
)
def test_mistakes_are_named(tmp_path, agent, environment, options, message):
    with pytest.raises(berus.UsageError, match=message):
        berus.train(agent, environment, out=tmp_path, steps=1, **options)


def test_the_page_in_the_docs_runs(monkeypatch):
    root, names = Path(__file__).parents[2], {}
    monkeypatch.syspath_prepend(root)
    for code in re.findall(
        r"```python\n(.*?)```", (root / "docs/multi-agent.md").read_text(), re.S
    ):
        exec(code, names)
    assert names["result"]["episode_return"] == {"player_1": 1, "player_2": -1}
    assert names["batch"].extras["state"].shape == (8, 54)


def test_a_members_policy_applies_its_own_normaliser(tmp_path):
    def environment():
        return berus.wrappers.NormalizeObservationWrapper(OwnNumber())

    berus.train("random", environment, out=tmp_path, steps=4, progress=False, eval_every=0)
    seen = OwnNumber().reset().observation[1]._replace(observation=np.float32(1.0005))
    normalized = load_policy(tmp_path, agent=1, normalize=True)._as_in_training(seen, None)
    assert normalized.observation == pytest.approx(5, rel=1e-3)  # The deviation is 1e-4.
