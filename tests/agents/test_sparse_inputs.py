"""Sparse batches must give the updates that the same batches give when dense."""

import dm_env
import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf

import berus
from berus import specs
from berus.agents import DQN, make_agent
from berus.agents.runtime.optimizers import optimizer_step
from berus.readings import read_as
from berus.replay.sparse import SparseArray

CONFIG = {"min_replay_size": 1, "fused_updates": 3, "batch_size": 8, "updates_per_step": 1e-3}


class OwnNetwork(DQN):
    def make_network(self):
        return snt.Sequential([snt.Flatten(), snt.nets.MLP([9, 2])])


class Signs(DQN):
    def make_network(self):
        return snt.Sequential([snt.Flatten(), tf.sign, snt.nets.MLP([9, 2])])


class Shifted(DQN):
    """Its first layer reads no zeros."""

    def make_network(self):
        return snt.Sequential([snt.Flatten(), lambda x: x[:, ::-1] + 1, snt.nets.MLP([9, 2])])


def filled(kind, dtype=np.float32, shape=(12, 11), reading="numbers", **config):
    scalar, rng = specs.Array((), np.float32), np.random.default_rng(0)
    observations = read_as(specs.Array(shape, dtype), reading)
    spec = specs.EnvironmentSpec(observations, specs.DiscreteArray(2), scalar, scalar)

    def observation():
        array = np.zeros(shape, dtype)
        array.put(rng.integers(array.size, size=rng.integers(4)), rng.integers(1, 4, 3))
        return array

    agent = make_agent(kind, spec, CONFIG | config)
    agent.observe_first(dm_env.restart(latest := observation()))
    for _ in range(40):
        action, latest = agent.select_action(latest), observation()
        agent.observe(action, dm_env.transition(rng.normal(), latest))
    return agent


def reads_dense_input(agent):
    """Whether any product that matters to the compiled call has a factor of 132 columns."""
    [compiled] = agent._learner._compiled.values()
    for function in compiled._concrete.graph.as_graph_def(add_shapes=True).library.function:
        read = {name.partition(":")[0] for node in function.node_def for name in node.input}
        products = [n for n in function.node_def if "MatMul" in n.op and n.name in read]
        shapes = {n.name: str(n.attr["_output_shapes"]) for n in function.node_def}
        if any("size: 132" in shapes.get(n.input[0].partition(":")[0], "") for n in products):
            return True
    return False


@pytest.mark.long
@pytest.mark.parametrize(
    ("kind", "dtype", "config", "gathers"),
    [
        ("dqn", np.float32, {"double": True, "priority_exponent": 0.5}, True),
        ("dqn", bool, {}, True),
        ("boot_dqn", np.int16, {"heads": 3}, True),
        ("boot_dqn", np.int16, {"heads": 3, "reading": "scaled"}, False),
        (OwnNetwork, np.float32, {}, True),
        (Signs, np.float32, {}, True),
        (Shifted, np.float32, {}, False),
    ],
)
def test_the_first_layer_gathers_and_learns_the_same(kind, dtype, config, gathers):
    sparse, dense = filled(kind, dtype, **config), filled(kind, dtype, **config)
    before = [v.numpy() for v in dense.definition.network.variables]
    data, weights, _ = sparse._buffer.sample()
    assert data[0].indices.shape == (3, 8, 4)
    sparse._learner.learn(data, weights)
    dense._learner.learn([x.dense() if isinstance(x, SparseArray) else x for x in data], weights)
    variables = (agent.definition.network.variables for agent in (sparse, dense))
    for ours, expected, old in zip(*variables, before, strict=True):
        assert np.abs(expected - old).max() > 1e-3
        np.testing.assert_allclose(ours, expected, atol=1e-5)
    assert (reads_dense_input(sparse), reads_dense_input(dense)) == (not gathers, True)


@pytest.mark.long
def test_without_the_private_call_it_learns_densely(monkeypatch):
    sparse, dense = filled("dqn"), filled("dqn")
    data, weights, _ = sparse._buffer.sample()
    assert isinstance(data[0], SparseArray)
    monkeypatch.delattr(tf.Operation, "_update_input")
    before = dense.definition.network.variables[0].numpy()
    sparse._learner.learn(data, weights)
    dense._learner.learn([x.dense() if isinstance(x, SparseArray) else x for x in data], weights)
    ours, expected = (agent.definition.network.variables for agent in (sparse, dense))
    assert np.abs(expected[0] - before).max() > 1e-3
    for pair in zip(ours, expected, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-5)
    assert reads_dense_input(sparse)


def test_sparse_batches_are_fused_beyond_the_cap_on_dense_ones():
    agent = filled("dqn", shape=(50, 50), batch_size=32, fused_updates=64)
    assert agent._buffer.fused == 13
    assert len(agent._buffer.sample().data[1]) == 52
    agent.observe(0, dm_env.transition(0.0, np.ones((50, 50), np.float32)))
    assert agent._buffer.sample().data[0].shape == (13, 32, 50, 50)


@pytest.mark.long
def test_a_sparse_run_makes_every_update_and_resumes_bit_for_bit(play, tmp_path):
    def start(**options):
        environment = berus.environments.load("bsuite:deep_sea/10")
        spec = berus.make_environment_spec(environment)
        return make_agent("dqn", spec, {"batch_size": 64}, **options), environment

    agent, environment = start()
    play(agent, environment, 8)
    agent.save_checkpoint(tmp_path)
    ends = []
    for player, sea in (agent, environment), start(restore=tmp_path):
        play(player, sea, 5)
        ends.append([v.numpy().tobytes() for v in player.definition.network.variables])
        assert player._learner.updates_done == (13 * 30 - 99) // 54 * 54
    assert ends[0] == ends[1]


def test_the_quick_adam_is_sonnets():
    rng, rate = np.random.default_rng(0), tf.Variable(0.1)
    ours, theirs = ([tf.Variable(tf.ones(shape)) for shape in ((3, 4), ())] for _ in range(2))
    quick, plain = (snt.optimizers.Adam(rate, 0.8, 0.9, 1e-2) for _ in range(2))
    quick._initialize(ours)
    for _ in range(6):
        gradients = [tf.constant(rng.normal(size=v.shape) / 50, tf.float32) for v in ours]
        optimizer_step(quick, gradients, ours)
        plain.apply(gradients, theirs)
        rate.assign(rate / 2)
    for a, b in zip([*ours, *quick.variables], [*theirs, *plain.variables], strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5)
