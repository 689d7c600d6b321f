import functools
import pickle
import threading

import pytest

import berus
from berus.agents import load_policy, make_agent
from berus.agents.mcts.search import Node, search

SIMULATOR = {"model": "simulator", "simulations": 200}


def chain(state, action):
    """Action 0 ends with 0.1 at the start. Otherwise the third step pays 1."""
    if (state, action) == (0, 0):
        return Node(None, [0.5, 0.5], 0.0, reward=0.1, discount=0, last=True)
    last = state == 2
    return Node(state + 1, [0.5, 0.5], 0.0, float(last), 0.9 * (not last), last)


@pytest.mark.parametrize(("simulations", "best"), [(100, 1), (3, 0)])
def test_enough_search_prefers_a_delayed_1_to_an_immediate_tenth(simulations, best):
    root = Node(0, [0.5, 0.5], 0.0)
    search(root, chain, simulations, 1.25)
    counts = root.visit_counts()
    assert sum(counts) == simulations
    assert counts[best] > counts[1 - best]


def test_an_action_without_a_prior_is_never_tried():
    root = Node(0, [1.0, 0.0], 0.0)
    search(root, chain, 50, 1.25)
    assert root.visit_counts() == [50, 0]


def test_search_leaves_the_simulator_as_it_was():
    environment = berus.environments.load("probe:discounting?delay=2,lure=0.1")
    agent = make_agent("mcts", berus.make_environment_spec(environment), SIMULATOR)
    actor, timestep = agent.evaluation_actor(), environment.reset()
    with pytest.raises(berus.UsageError, match="attach_environments"):
        actor.select_action(timestep.observation)
    actor.attach_environments([environment])
    before = pickle.dumps(environment)
    assert actor.select_action(timestep.observation) == 1
    assert pickle.dumps(environment) == before
    environment.lock = threading.Lock()
    with pytest.raises(berus.UsageError, match="copying failed: cannot pickle"):
        actor.select_action(timestep.observation)


def test_a_simulator_is_copied_out_of_a_subprocess_and_given_to_a_saved_policy(tmp_path, play):
    factory = functools.partial(berus.environments.load, "probe:value?states=3")
    config, log = {**SIMULATOR, "temperature": 0}, berus.loggers.InMemoryLogger()
    with berus.environments.VectorEnvironment(factory, 1, subprocess=True) as environments:
        agent = make_agent("mcts", berus.make_environment_spec(environments), config)
        berus.VectorLoop(environments, agent, logger=log).run(num_episodes=10)
    assert [row["episode_return"] for row in log.data] == [1] * 10
    agent.save_policy(tmp_path / "policy.npz")
    assert play(load_policy(tmp_path / "policy.npz"), factory(0), 10) == [1] * 10


@pytest.mark.long
def test_it_learns_by_searching_its_model(final_return):
    task = "probe:value?states=4"
    assert final_return("mcts", task, 1_000) == 1
    assert final_return("mcts", task, 1_000, {"simulations": 1}) < 0.8
