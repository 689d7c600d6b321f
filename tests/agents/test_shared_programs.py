"""An agent that takes another's compiled updates learns as if it had compiled its own."""

import numpy as np
import pytest
import tensorflow as tf
import tree

import berus
from berus.agents.runtime import jit, registry, shared_programs
from berus.agents.runtime.random_ops import Seeds
from berus.agents.runtime.shared_programs import sharing_programs
from berus.experiments.agents import AgentSource
from berus.experiments.sweep_job import Job
from tests.agents.test_native_function import LEARNERS


@pytest.fixture(autouse=True)
def traces(monkeypatch):
    """The learners' functions that get traced."""
    shared_programs._programs.cache_clear()
    usual, traced = jit.Compiled._trace, []
    monkeypatch.setattr(jit.Compiled, "_trace", lambda *x: (traced.append(x[0]), usual(*x)))
    return traced


def learned(name, task, seed, shares, **config):
    environment = berus.environments.load(task, seed=seed)
    spec = berus.make_environment_spec(environment)
    with sharing_programs(shares), berus.agents.make_agent(name, spec, config, seed=seed) as agent:
        loop = berus.EnvironmentLoop(environment, agent, logger=berus.loggers.NoOpLogger())
        while agent._learner.updates_done < 2:
            loop.run_episode()
        state = agent.save()
    leaves = tree.flatten((state["networks"], state["learner"]))
    return dict(agent.metrics), [np.asarray(leaf).tobytes() for leaf in leaves]


ONLINE = [name for name in LEARNERS if name not in ("bc", "iql")]


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "on_pendulum"), [*((x, False) for x in ONLINE), ("generalist", True)]
)
def test_every_built_in_agents_seed_decides_only_its_variables(name, on_pendulum, traces):
    is_discrete = "discrete" in registry.load_definition(name).action_kinds and not on_pendulum
    task = "bsuite:catch/0" if is_discrete else "gym:Pendulum-v1"
    if name in ("randal", "unreal"):  # Pixel control is left to XLA, which shares nothing.
        task = "gym:CartPole-v1"
    learned(name, task, 0, shares=True)
    traces.clear()
    shared = learned(name, task, 1, shares=True)
    assert not [compiled for compiled in traces if compiled._variables]
    assert shared == learned(name, task, 1, shares=False)


def test_another_config_or_spec_is_compiled_anew(traces):
    learned("dqn", "bsuite:catch/0", 0, shares=True)
    learned("dqn", "bsuite:catch/0", 0, shares=True, discount=0.5)
    learned("dqn", "bsuite:bandit/0", 0, shares=True)
    assert len(traces) == 3


def test_a_sweeps_results_do_not_depend_on_the_order_of_its_ids(traces):
    def csv(bsuite_id):
        job = Job(
            bsuite_id=bsuite_id, seed=0, agent=AgentSource.of("dqn"), options={}, episodes=100
        )
        return job(lambda fraction: None).csv

    ids = ["catch/0", "catch_noise/3"]
    forwards = list(map(csv, ids))
    assert len(traces) == 1
    shared_programs._programs.cache_clear()
    assert list(map(csv, ids[::-1])) == forwards[::-1]


def test_a_call_that_the_shared_program_rejects_goes_to_xla_with_its_own_variables():
    def compiled(total, portable=None):
        def add(x):
            return [total.assign_add(tf.gather([1.0, 2.0], x))]

        return jit.Compiled(add, Seeds(tf.zeros([], tf.int64)), [total], portable)

    totals = tf.Variable(0.0), tf.Variable(10.0)
    first = compiled(totals[0])
    first([np.int32(0)])
    second = compiled(totals[1], first.portable)
    second([np.int32(1)])
    second([np.int32(5)])  # XLA takes the nearest index.
    assert [total.numpy() for total in totals] == [1, 14]
