from unittest import mock

import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf

import berus
from berus import adders, networks
from berus.agents import Agent, FeedForwardActor, RecurrentActor, VariableClient


def linear(bias):
    layer = networks.build(snt.Linear(2), berus.specs.Array([5], np.float32))
    layer.w.assign(tf.zeros([5, 2]))
    layer.b.assign(bias)
    return layer


def greedy(network):
    return snt.Sequential([network, lambda q: tf.argmax(q, axis=1)])


def test_an_actor_without_a_client_sees_every_change_of_weights():
    network, observation = linear([1, 0]), np.zeros(5, np.float32)
    actor = FeedForwardActor(greedy(network))
    assert actor.select_action(observation) == 0
    network.b.assign([0, 1])
    assert actor.select_action(observation) == 1


def test_a_client_copies_on_its_period():
    ours, theirs = linear([1, 0]), linear([0, 1])
    source = mock.Mock(get_variables=lambda names: [[v.numpy() for v in theirs.variables]])
    actor = FeedForwardActor(greedy(ours), None, VariableClient(source, {"q": ours.variables}, 3))
    actions = []
    for _ in range(4):
        actions.append(actor.select_action(np.zeros(5, np.float32)))
        actor.update()
    assert actions == [0, 0, 0, 1]


def test_a_client_refuses_weights_of_another_network():
    source = mock.Mock(get_variables=lambda names: [[np.zeros(3)]])
    with pytest.raises(ValueError, match=r"\[\(2,\), \(5, 2\)\] here, but \[\(3,\)\]"):
        VariableClient(source, {"q": linear([0, 0]).variables}).update_and_wait()


def test_a_distribution_is_sampled():
    class Coin:
        def sample(self):
            return tf.random.uniform([1], maxval=2, dtype=tf.int32)

    actor = FeedForwardActor(lambda _: Coin())
    assert {int(actor.select_action(0.0)) for _ in range(60)} == {0, 1}


def test_the_recurrent_actor_stores_the_state_before_each_observation(play, corridor):
    class Clock(snt.RNNCore):
        def __call__(self, observation, state):
            return state % 2, state + 1

        def initial_state(self, batch_size):
            return tf.zeros([batch_size], tf.int32)

    items = adders.ItemList()
    play(RecurrentActor(Clock(), adders.EpisodeAdder(items, 4)), corridor(), 2)
    assert [item.extras[0].tolist() for item in items] == [[0, 1, 2, 0]] * 2
    assert [item.action.tolist() for item in items] == [[0, 1, 0, 0]] * 2


def test_an_abandoned_episode_is_not_joined_to_the_next(play, corridor):
    items, environment = adders.ItemList(), corridor()
    actor = FeedForwardActor(greedy(linear([0, 1])), adders.EpisodeAdder(items, 9))
    actor.observe_first(environment.reset())
    actor.observe(1, environment.step(1))
    play(actor, environment, 1)
    assert [len(item.action) for item in items] == [4]


@pytest.mark.parametrize(("ratio", "steps"), [(1, 81), (1.9, 43), (0.5, 162), (4, 21)])
def test_the_agent_keeps_its_ratio(play, corridor, ratio, steps):
    learner = mock.Mock()
    play(Agent(FeedForwardActor(greedy(linear([0, 1]))), learner, 10, ratio), corridor(), 30)
    assert learner.step.call_count == steps
