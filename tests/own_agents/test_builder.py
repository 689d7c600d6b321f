"""What an `AgentBuilder` gets from the machinery."""

import contextlib
import dataclasses
import functools
import inspect
import random
import subprocess
import sys
import time
from concurrent.futures import Future

import linear_agent
import numpy as np
import pytest
from linear_agent import Greedy, Linear, Options, Regression, Walk

import berus
from berus import adders, replay
from berus.agents import Decision, Loss, RolloutConfig, Rollouts, load_policy, make_agent
from berus.agents.runtime.distributed import ActorWorker, AgentSpec, LearnerClient, LearnerWorker
from berus.loggers import NoOpLogger
from berus.replay.served.client import ServedReplay
from berus.replay.served.server import TableServer

SPEC = berus.make_environment_spec(Walk())
FIRST = Walk().reset().observation


def play(agent, episodes):
    berus.EnvironmentLoop(Walk(), agent, logger=NoOpLogger()).run(num_episodes=episodes)
    return agent


def variant(base, **methods):
    return type(base.__name__, (base,), methods)


def with_learner(**methods):
    return variant(Linear, Learner=variant(Regression, **methods))


@pytest.mark.parametrize(
    "options",
    [{}, {"envs": 2}, {"config": {"priority_exponent": 0.6, "n_step": 2}}],
    ids=["plain", "envs", "prioritised"],
)
def test_a_resumed_run_ends_as_an_unbroken_one_that_was_evaluated(train, changed, options):
    train(Linear, out="whole", steps=100, eval_every=30, **options)
    train(Linear, steps=50, **options)
    assert changed("run", "whole")
    train(Linear, steps=100, **options)
    assert changed("run", "whole") == []


def test_evaluation_is_greedy_and_the_best_policy_loads(train, tmp_path):
    result = train(Linear, steps=500, eval_every=250)
    assert 3 < result["recent_return"] < 4.2
    assert result["best"] == {"set": "held_out", "steps": 500, "mean_return": 5}
    assert berus.evaluate(tmp_path / "run", environment=Walk)["returns"] == [5] * 10
    action = load_policy(tmp_path / "run")(FIRST)
    assert (action, action.dtype) == (1, np.int32)


def test_a_policy_loads_in_a_new_process_from_the_runs_copy_of_its_file(train, tmp_path):
    (file := tmp_path / "mine.py").write_text(inspect.getsource(linear_agent))
    train(f"{file}:Linear", "probe:value?states=3", steps=300)
    code = f"""
import sys, berus, numpy as np
policy = berus.agents.load_policy({str(tmp_path / "run")!r})
print(*map(policy, np.eye(3)), berus.evaluate({str(tmp_path / "run")!r})["mean_return"])
assert "tensorflow" not in sys.modules
"""
    file.write_text("Linear = None")
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "0 1 2 1.0\n"


def test_its_modules_are_found_from_any_folder_and_an_edit_to_them_is_noted(tmp_path):
    def python(code, folder):
        command = [sys.executable, "-c", f"import berus; {code}"]
        return subprocess.run(command, cwd=tmp_path / folder, capture_output=True, text=True)

    for project, choice in ("mine", "argmax"), ("other", "argmin"):
        (tmp_path / project).mkdir()
        source = inspect.getsource(linear_agent).replace("argmax", choice)
        (tmp_path / project / "nets.py").write_text(source)
        (tmp_path / project / "agent.py").write_text("import nets\nclass Mine(nets.Linear): pass")
    python("berus.train('agent.py:Mine', 'probe:value', out='../run', steps=200)", "mine")
    evaluate = "print(berus.evaluate('../run')['mean_return'])"
    result = python(evaluate, "other")
    assert (result.stdout, result.stderr) == ("1.0\n", "")
    (tmp_path / "other/nets.py").replace(tmp_path / "mine/nets.py")
    assert "A module that agent.py imports is not as it was" in python(evaluate, "other").stderr
    (tmp_path / "mine/nets.py").unlink()
    assert "modules that it imports are not copied" in python(evaluate, "other").stderr


def test_two_files_of_one_name_keep_their_own_policies(train, tmp_path):
    for name, choice in ("best", "argmax"), ("worst", "argmin"):
        (file := tmp_path / name / "agent.py").parent.mkdir()
        file.write_text(inspect.getsource(linear_agent).replace("argmax", choice))
        train(f"{file}:Linear", out=f"{name}/run", steps=200)
    for name, action in ("best", 1), ("worst", 0):
        assert load_policy(tmp_path / name / "run")(FIRST) == action
        assert (
            berus.evaluate(tmp_path / name / "run", environment=Walk)["mean_return"] == 5 * action
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class WithFunction(Options):
    choose: object = np.argmax


class Choosing(Linear):
    Config = WithFunction

    def make_actor(self):
        self.given = self.spec, self.config
        return variant(Greedy, act=lambda _, x, situation: [self.config.choose([0, 1])])(0)


def test_a_loaded_builder_gets_the_spec_and_the_options_of_training(tmp_path):
    path = tmp_path / "policy.npz"
    spec = berus.make_environment_spec(berus.environments.load("gym:Taxi-v4", action_mask=False))
    agent = make_agent(Choosing, spec, {"epsilon": 0.25, "choose": min})
    agent.save_policy(path)
    policy = load_policy(path)
    assert repr(policy._policy._model.definition.given) == repr(agent.definition.given)
    assert policy(7) == 0

    make_agent(Choosing, spec, {"choose": lambda x: 4}).save_policy(path)
    with pytest.raises(berus.UsageError, match=r"option choose .* config=\{'choose'"):
        load_policy(path)
    assert load_policy(path, config={"choose": lambda x: 3})(7) == 3


@pytest.mark.parametrize(("rate", "updates"), [(1, 90), (0.25, 21), (2.5, 225)])
def test_updates_follow_the_steps_in_groups(rate, updates):
    agent = play(make_agent(Linear, SPEC, {"updates_per_step": rate}), 20)
    assert agent.definition.learner.updates == updates  # 91 steps count, and a group has 3.
    assert agent.metrics["updates"] == updates - 1


def test_priorities_reach_the_table_and_weights_the_batch():
    def step(self):
        self.batch = next(self.batches)
        return Loss(0.0, priorities=1 + 3 * self.batch.data.action)

    config = {"priority_exponent": 1, "importance_exponent": 1, "batch_size": 200, "epsilon": 1}
    agent = play(make_agent(with_learner(step=step), SPEC, config), 20)
    info, data, weights, _ = agent.definition.learner.batch
    is_old = np.isin(info.priority, [1]) | (data.action == 1)
    assert is_old.mean() > 0.8
    assert set(zip(data.action[is_old], info.priority[is_old], strict=True)) == {(0, 1), (1, 4)}
    np.testing.assert_allclose(weights, 1 / info.priority)


def test_it_runs_and_resumes_on_reverb(train):
    pytest.importorskip("reverb")
    for steps in 100, 300:
        result = train(Linear, steps=steps, replay="reverb", eval_every=steps)
    assert result["best"]["mean_return"] == 5


def test_the_agent_neither_follows_nor_moves_the_global_generators():
    def weights(draws):
        random.seed(draws), np.random.seed(draws)
        agent = play(make_agent(Linear, SPEC), 5)
        return agent.get_variables(["policy"])[0].matrix.tolist(), random.random(), np.random.rand()

    assert weights(1)[0] == weights(2)[0]
    assert weights(1)[1:] == (random.Random(1).random(), np.random.RandomState(1).rand())


class Counting(Greedy):
    """Its state counts the episode's steps, and it keeps the count of all."""

    total = 0

    def initial_state(self):
        return {"count": np.zeros(1, np.int32)}

    def act(self, observation, situation):
        self.total += len(observation)
        state, action = situation.state, np.ones(len(observation), int)
        return Decision(action, {"count": state["count"] + 1}, (state["count"], situation.reward))

    def save(self):
        return self.total

    def restore(self, state):
        self.total = state


class Looking(Regression):
    def step(self):
        self.batch = next(self.batches)
        self.updates += 1


EXTRAS = berus.specs.Array((), np.int32), berus.specs.Array((), np.float32)


class Sequences(Linear):
    Actor, Learner = Counting, Looking

    def make_replay_tables(self):
        signature = adders.SequenceAdder.item_spec(self.spec, EXTRAS, 3)
        return [self.config.table(signature), replay.Table("spare", signature=signature)]

    def make_adder(self, replay):
        return adders.SequenceAdder(replay, sequence_length=3, period=3)


def test_sequences_with_a_recurrent_state_and_a_second_table():
    agent = make_agent(Sequences, SPEC, {"batch_size": 50}, num_environments=2)
    with berus.environments.VectorEnvironment(Walk, 2) as environments:
        berus.VectorLoop(environments, agent, logger=NoOpLogger()).run(num_episodes=6)
    learner = agent.definition.learner
    counts, rewards = learner.batch.data.extras
    rows = {(*x, *y) for x, y in zip(counts.tolist(), rewards.tolist(), strict=True)}
    assert rows == {(0, 1, 2, 0, 1, 1), (3, 4, 0, 1, 1, 0)}
    assert learner.batches.replay.size("spare") == 12
    other = make_agent(Sequences, SPEC, {"batch_size": 50})
    other.restore(agent.save())
    assert other._policy._core.total == other.evaluation_actor()._policy._core.total == 30


@pytest.mark.parametrize(
    ("limits", "updates"),
    [
        ({"sampler": "fifo", "max_times_sampled": 1, "block_when_full": True}, 12),
        ({"samples_per_insert": 8, "error_buffer": 16}, 102),  # (49 * 8 + 16) / 4
    ],
    ids=["queue", "ratio"],
)
def test_a_table_with_limits_sets_the_pace(limits, updates):
    agent = make_agent(with_table(name="mine", **limits), SPEC)
    assert play(agent, 10).definition.learner.updates == updates


class OnPolicy(Linear):
    Config = RolloutConfig
    Learner = Looking

    def make_actor(self):
        return Counting(0)

    def experience(self):
        return Rollouts(self.spec, self.config, EXTRAS)


def test_an_on_policy_agent_gets_rollouts():
    agent = make_agent(OnPolicy, SPEC, {"rollout_length": 4, "learn_at_episode_end": False})
    batch = play(agent, 2).definition.learner.batch
    assert batch.data.extras[0].tolist() == [[4], [0], [1], [2]]
    assert batch.data.first.tolist() == [[False], [True], [False], [False]]
    assert (batch.info, batch.weights.shape) == (None, (4, 1))


class WithMemory(Regression):
    def __init__(self, spec, batches):
        super().__init__(spec, batches)
        self.memory = replay.make_replay(replay.Table(max_size=1000), seed=0)
        self.adder = adders.NStepTransitionAdder(self.memory, 1, 1.0)

    def step(self):
        berus.testing.make_episode(1).feed(self.adder)
        return super().step()

    def save(self):
        return {**super().save(), "memory": self.memory}

    def restore(self, state):
        super().restore(state)
        self.memory = state["memory"]


def test_a_learners_own_replay_comes_back_with_its_adder_working(tmp_path):
    kind = variant(Linear, Learner=WithMemory)
    play(make_agent(kind, SPEC), 4).save_checkpoint(tmp_path)
    agent = make_agent(kind, SPEC, restore=tmp_path)
    assert agent.definition.learner.memory.size() == 9
    assert play(agent, 1).definition.learner.memory.size() == 15


class Keeping(Regression):
    def __init__(self, spec, batches):
        super().__init__(spec, batches)
        self.replay, self.more = batches.replay, batches.replay.batches(2, prefetch=0)

    def save(self):
        return {**super().save(), "replay": self.replay}

    def step(self):
        self.table_size = next(self.more).info.table_size[0]
        return super().step()


def test_a_learner_may_keep_the_replay_that_it_is_given(berus_backend, tmp_path):
    kind = type("KeepsReplay", (Linear,), {"Learner": Keeping})
    with play(make_agent(kind, SPEC, replay=berus_backend), 4) as agent:
        agent.save_checkpoint(tmp_path)
        assert agent.checkpoint_state()["networks"]["tables"] == []  # It is not saved twice.
        agent.save_policy(tmp_path / "policy.npz")
    with make_agent(kind, SPEC, replay=berus_backend, restore=tmp_path) as agent:
        assert play(agent, 2).definition.learner.table_size == 30
    assert load_policy(tmp_path / "policy.npz")(FIRST) in (0, 1)


def with_table(**options):
    def make_replay_tables(self):
        signature = adders.NStepTransitionAdder.item_spec(self.spec)
        return [replay.Table(**{"max_size": 100, "signature": signature, **options})]

    return variant(Linear, make_replay_tables=make_replay_tables)


def test_many_environments_do_not_overrun_a_tables_limits():
    agent = make_agent(with_table(samples_per_insert=4, error_buffer=8), SPEC, num_environments=16)
    with berus.environments.VectorEnvironment(Walk, 16) as environments:
        berus.VectorLoop(environments, agent, logger=NoOpLogger()).run(num_steps=80)
    assert agent.definition.learner.updates == 81  # (79 * 4 + 8) / 4


@pytest.mark.parametrize(
    ("kind", "config", "message"),
    [
        (with_table(samples_per_insert=1, error_buffer=1), {}, "at most 2. Raise its error_buffer"),
        (with_table(signature=adders.EpisodeAdder.item_spec(SPEC)), {}, "need fixed shapes"),
        (with_table(), {"priority_exponent": 1}, "is not prioritised"),
    ],
)
def test_a_table_that_cannot_work_is_refused(kind, config, message):
    with pytest.raises(berus.UsageError, match=message):
        make_agent(kind, SPEC, config)


def test_nested_metrics_get_a_column_each():
    loss = Loss({"actor": 1, "critic": np.array([2, 4])}, metrics={"q": {"low": 5}})
    metrics = play(make_agent(with_learner(step=returning(loss)), SPEC), 3).metrics
    assert metrics.items() > {"loss/actor": 1, "loss/critic": 3, "q/low": 5}.items()


def test_a_resumed_run_refuses_what_the_next_one_could_not_restore(train):
    kind = with_learner(save=lambda self: print if self.updates else None, restore=lambda *_: None)
    for _ in range(2):
        with pytest.raises(berus.UsageError, match="print was not in the state at first"):
            train(kind, steps=100)


def test_a_team_of_builders_takes_turns(train):
    pytest.importorskip("pettingzoo")

    def act(self, observation, situation):
        return (
            situation.noise.uniform(observation.legal_actions.shape) + observation.legal_actions
        ).argmax(1)

    kind = variant(Linear, Actor=variant(Greedy, act=act), supports_teams=True, obeys_masks=True)
    for steps in 40, 80:
        options = {"shared_weights": True, "envs": 2, "eval_every": steps}
        result = train(kind, "pettingzoo:classic/tictactoe-v3", steps=steps, **options)
    assert result["evaluation"]["held_out"]["mean_length"] >= 5  # An illegal move ends it sooner.


def twice(self):
    return next(self.batches), next(self.batches)


def returning(value):
    return lambda self: (next(self.batches), value)[1]


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (with_learner(step=twice), r"next\(batches\) once in each step"),
        (with_learner(step=lambda self: None), "Regression.step must take one batch"),
        (with_learner(step=returning({"loss": 1})), "returned a dict; expected None or"),
        (with_learner(step=returning(Loss(0, metrics={"a": "b"}))), "'a' .* must be numbers"),
        (with_learner(step=returning(None)), "prioritised, so Regression.step must return"),
        (
            with_learner(step=returning(Loss(0, np.ones((4, 1))))),
            r"shape \(4, 1\); expected \(4,\)",
        ),
        (with_learner(step=returning(Loss(0, -np.ones(4)))), "priority -1. Return the absolute"),
        (
            with_learner(get_variables=lambda self, names: self.weights.matrix),
            "list with one entry",
        ),
        (variant(Linear, Actor=variant(Greedy, act=lambda *_: 1)), "leading batch axis of 1"),
        (variant(Linear, Actor=variant(Greedy, act=lambda *_: [0.5])), "action holds 0.5"),
        (variant(Linear, make_actor=lambda self: None), "make_actor returned a NoneType"),
        (variant(Linear, make_replay_tables=lambda self: [replay.Table()]), "needs a signature"),
        (variant(Linear, sends_gradients=True), "cannot send gradients"),
        (berus.agents.AgentBuilder, r"does not define make_actor\(\)"),
    ],
)
def test_a_mistake_is_named(kind, message):
    with pytest.raises(berus.UsageError, match=message):
        play(make_agent(kind, SPEC, {"priority_exponent": 1, "min_replay_size": 2}), 2)


def test_nan_ends_the_run_and_reaches_no_checkpoint():
    with pytest.raises(FloatingPointError, match="The loss became nan by update 3"):
        play(make_agent(with_learner(step=returning(Loss(np.nan))), SPEC), 3)
    agent = make_agent(Linear, SPEC)
    agent.definition.learner.weights.matrix[0] = np.nan
    with pytest.raises(FloatingPointError, match="hold NaN"):
        agent.save()


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda self: {"log": [sys.stderr]}, r"Cannot save Regression.save\(\)\['log'\]\[0\]: a "),
        (berus.Learner.save, r"Regression needs save\(\) and restore"),
    ],
)
def test_what_cannot_be_saved_is_refused_before_the_run_touches_its_folder(
    train, tmp_path, save, message
):
    train(Linear, steps=5)
    files = {path: path.read_bytes() for path in (tmp_path / "run").rglob("*.npz")}
    with pytest.raises(berus.UsageError, match=message):
        train(with_learner(save=save), steps=10, force=True)
    assert {path: path.read_bytes() for path in (tmp_path / "run").rglob("*.npz")} == files
    assert play(make_agent(with_learner(save=save), SPEC), 4).metrics  # As `berus bsuite` runs it.


def test_a_state_that_the_first_update_spoils_is_refused_then(train):
    kind = with_learner(save=lambda self: object() if self.updates else None, restore=print)
    with pytest.raises(berus.UsageError, match=r"Cannot save Regression.save\(\): a object"):
        train(kind, steps=10**9)


def answered(value):
    future = Future()
    future.set_result(value)
    return future


@contextlib.contextmanager
def workers(kind, config, actor_seed=1):
    """A learner worker, an actor worker and their server, all in this process."""
    servers = []

    def call(name, *arguments):
        return answered(getattr(servers[0], name)(*arguments)).result

    def start_server(tables):
        servers.append(TableServer(tables))
        return connect

    spec, connect = (
        AgentSpec(kind, SPEC, config, 1),
        functools.partial(ServedReplay, call=call, timeout=20),
    )
    with LearnerWorker(spec, 0, start_server) as learner:
        client = LearnerClient(connect, lambda _: answered(learner.weights), None)
        yield learner, ActorWorker(spec, actor_seed, client, refresh_steps=5, rank=0), servers[0]


def test_a_remote_actor_gets_the_weights_and_the_learner_keeps_to_the_ratio():
    with workers(Linear, {"updates_per_step": 2}) as (learner, actor, server):
        for _ in range(20):
            play(actor, 1).flush()
            while learner.try_to_learn():
                time.sleep(0)
        counts = server.limiter()
        assert (counts.inserts, counts.samples) == (100, 1224)  # 90 * 8, and a slack of 64 * 8.
        assert learner.metrics["updates"] == 1224 / 4
        actor.update(wait=True)
        assert [actor.evaluation_actor()(x) for x in np.eye(6)[:5]] == [1] * 5


class Drawing(Greedy):
    """It acts at random, by a generator in its state."""

    def __init__(self, epsilon):
        self.state = {"rng": np.random.default_rng(random.getrandbits(32)), "seen": []}

    def act(self, observation, situation):
        self.state["seen"].append(situation.steps)
        return self.state["rng"].integers(2, size=len(observation))

    def save(self):
        return self.state

    def restore(self, state):
        self.state = state


def draws(actor):
    return [actor.select_action(FIRST) for _ in range(40)]


def test_an_actors_own_generator_resumes_but_follows_a_loaded_policys_seed(
    train, changed, tmp_path
):
    kind = variant(Linear, Actor=Drawing)
    for out, steps in ("whole", 40), ("run", 20), ("run", 40):
        train(kind, out=out, steps=steps)
    assert changed("run", "whole") == []
    policies = [load_policy(tmp_path / "run", seed=x, policy_class=kind) for x in (1, 1, 2)]
    assert policies[0]._policy._core.state["seen"] == list(range(40))
    assert draws(policies[0]) == draws(policies[1]) != draws(policies[2])


def test_actors_that_start_from_one_state_do_not_share_their_random_numbers():
    kind = variant(Linear, Actor=Drawing)
    with workers(kind, {}) as (_, first, _), workers(kind, {}, actor_seed=2) as (_, second, _):
        second.restore_policy_state(play(first, 1).save_policy_state())
        assert second._policy._core.state["seen"] == [0, 1, 2, 3, 4]
        assert draws(first) != draws(second)


def test_the_ratio_counts_the_steps_of_a_sequence():
    with workers(Sequences, {}) as (_, _, server):
        assert server.limiter().ratio == 4 * 3


def test_a_builder_from_a_notebook_loads_as_itself(train, tmp_path):
    class Contrary(Linear):
        def make_actor(self):
            return variant(Greedy, act=lambda *_: [0])(0)

    train(Contrary, steps=100)
    assert load_policy(tmp_path / "run")(FIRST) == 0
    assert berus.evaluate(tmp_path / "run", environment=Walk)["mean_return"] == 0
