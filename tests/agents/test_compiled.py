"""Compiled updates: their stateful random ops, and the memory that they take."""

import ctypes
import itertools
import subprocess
import sys

import dm_env
import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf

import berus
from berus.agents import DQN, make_agent
from berus.agents.runtime import xla
from berus.agents.runtime.jit import Compiled
from berus.agents.runtime.random_ops import Seeds

SPEC = berus.make_environment_spec(berus.environments.load("gym:CartPole-v1"))
CONFIG = {"min_replay_size": 4, "batch_size": 4, "fused_updates": 1, "epsilon": 0.0}


class Dropping(DQN):
    def make_network(self):
        return snt.Sequential([snt.Linear(16), lambda x: tf.nn.dropout(x, 0.5), snt.Linear(2)])


def play(agent, action=None):
    """The actions and losses of one episode. With `action`, it is taken in place of the agent's."""
    observations, seen = np.random.default_rng(0).random((13, 4), np.float32), []
    agent.observe_first(dm_env.restart(observations[0]))
    for step, (before, after) in enumerate(itertools.pairwise(observations)):
        chosen = agent.select_action(before)
        chosen = chosen if action is None else action
        agent.observe(chosen, (dm_env.transition if step < 11 else dm_env.termination)(1.0, after))
        agent.update()
        seen.append((int(chosen), agent.metrics.get("loss")))
    return seen


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:A policy runs in TensorFlow")
def test_the_seed_fixes_dropout_whatever_ran_before_and_through_a_checkpoint(tmp_path):
    first = make_agent(Dropping, SPEC, CONFIG, seed=1)
    history = play(first)
    first.save_checkpoint(tmp_path)
    later = play(first, 0)
    assert play(make_agent(Dropping, SPEC, CONFIG, seed=1)) == history
    assert play(make_agent(Dropping, SPEC, CONFIG, seed=1, restore=tmp_path), 0) == later


@pytest.mark.long
def test_stateful_ops_keep_their_distributions_and_never_repeat():
    def draw(x):
        twice = tf.map_fn(lambda _: tf.random.uniform([999]), tf.zeros([2]))
        return [
            *tf.unstack(twice),
            tf.random.normal([999], 3, 2),
            tf.random.truncated_normal([999]),
            tf.random.uniform([999], 2, 5, tf.int32),
            tf.random.categorical(tf.math.log([[0.2, 0.8]]), 999)[0],
            # TensorFlow 2.15 cannot compile the shuffle of a vector at all.
            tf.random.shuffle(x[:, None])[:, 0],
        ]

    def calls(seed):
        compiled = Compiled(draw, Seeds(tf.constant(seed, tf.int64)))
        return [compiled([np.arange(999.0)]) for _ in range(2)]

    first, second = calls(1)
    np.testing.assert_equal(calls(1), [first, second])
    for other in second, calls(2)[0], [first[1]]:
        assert not any(map(np.array_equal, first, other))
    np.testing.assert_allclose([x.mean() for x in first[:6]], [0.5, 0.5, 3, 0, 3, 0.8], atol=0.2)
    np.testing.assert_allclose([x.std() for x in first[:4]], [0.29, 0.29, 2, 0.88], rtol=0.1)
    assert sorted(first[6]) == list(range(999))


@pytest.mark.long
def test_a_plain_call_learns_the_same_and_freeing_harms_no_live_agent(monkeypatch):
    kept = make_agent("dqn", SPEC, CONFIG)
    history = play(kept)
    with monkeypatch.context() as patch:
        patch.setattr(xla, "xla_launch_v2", None)
        other = make_agent("dqn", SPEC, CONFIG)
        assert play(other) == history
    later = play(other)
    xla._destroy_cache()
    assert play(kept) == later


def test_a_function_without_outputs_still_runs():
    total = tf.Variable(0.0)
    compiled = Compiled(lambda x: [total.assign_add(x)][:0], Seeds(tf.zeros([], tf.int64)))
    assert compiled([np.float32(2)]) == []
    assert total.numpy() == 2


GROWTH = """
import ctypes, berus

class Heap(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]

ask = ctypes.CDLL(None).mallinfo2
ask.restype = Heap
for run in range(4):
    config = {"rollout_length": 4, "learning_rate": 0.001 * (run + 1)}
    options = {"out": str(run), "seed": run, "config": config, "progress": False}
    berus.train("ppo", "gym:CartPole-v1", steps=4, eval_every=0, **options)
    counts = ask().counts
    print((counts[4] + counts[7]) / 2**20)  # The bytes in use, mapped and on the heap.
"""


@pytest.mark.long
@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="It asks glibc.")
def test_runs_in_one_process_leave_no_memory_behind(tmp_path):
    printed = subprocess.check_output([sys.executable, "-c", GROWTH], cwd=tmp_path)
    _, second, _, fourth = map(float, printed.split())
    assert fourth - second < 10  # One compiled update takes some 50 MiB.
