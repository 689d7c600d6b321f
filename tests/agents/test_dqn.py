import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf

import berus
from berus import losses, networks
from berus.agents import DQN, make_agent
from berus.replay.iterator import importance_weights
from berus.types import Transition


def late_return(play, environment, config=None, **options):
    spec = berus.make_environment_spec(environment)
    with make_agent("dqn", spec, {"epsilon": 0.1, **(config or {})}, **options) as agent:
        return np.mean(play(agent, environment, 400)[-150:])


@pytest.mark.long
def test_it_waits_for_a_delayed_reward(play, corridor, backend):
    assert late_return(play, corridor(), replay=backend) > 0.85


def test_without_bootstrapping_it_takes_the_quick_reward(play, corridor):
    assert late_return(play, corridor(), {"discount": 0}) < 0.35


@pytest.mark.long
def test_it_learns_with_every_option_on_nested_observations(play, corridor):
    config = {
        "double": True,
        "dueling": True,
        "n_step": 2,
        "priority_exponent": 0.6,
        "huber_delta": 1,
        "max_gradient_norm": 10,
        "epsilon_decay_steps": 300,
    }
    assert late_return(play, corridor(nested=True), config) > 0.85


def test_the_defaults_are_bsuites():
    config = DQN.Config()
    assert (config.hidden_sizes, config.learning_rate, config.batch_size) == ((50, 50), 1e-3, 32)
    assert (config.discount, config.replay_capacity, config.min_replay_size) == (0.99, 10_000, 100)
    assert (config.updates_per_step, config.target_period, config.epsilon) == (1, 4, 0.05)


@pytest.mark.parametrize(("double", "bootstrap"), [(False, 5), (True, 3)])
def test_the_bootstrap(corridor, double, bootstrap):
    class Constant(DQN):
        def make_network(self):
            return snt.Linear(2, w_init=snt.initializers.Zeros())

    spec = berus.make_environment_spec(corridor())
    dqn = Constant(spec, DQN.Config(double=double, discount=0.5))
    dqn.network.b.assign([1, 2])
    dqn.target_network.b.assign([5, 3])
    observation, one = tf.zeros([2, 5]), tf.ones(2)
    batch = Transition(observation, tf.constant([0, 1]), one, tf.constant([1.0, 0.0]), observation)
    loss = dqn.objectives()[0].loss(batch, None)
    errors = np.array([1 + 0.5 * bootstrap - 1, 1 - 2])
    np.testing.assert_allclose(loss.value, errors**2 / 2)
    np.testing.assert_allclose(loss.priorities, abs(errors))


def test_importance_weights_are_scaled_within_each_batch():
    weights = importance_weights(np.array([[0.25, 0.75], [0.75, 0.75]]), 1)
    np.testing.assert_allclose(weights, [[1, 1 / 3], [1, 1]])


def test_prioritised_items_enter_at_the_highest_priority_so_far(play, corridor):
    environment = corridor(prize=50)
    config = {"priority_exponent": 1, "epsilon": 1, "min_replay_size": 10, "fused_updates": 30}
    agent = make_agent("dqn", berus.make_environment_spec(environment), config)
    play(agent, environment, 14)  # One call after 39 steps, and then three more items.
    info = agent._buffer.replay.sample(2000).info
    assert agent._buffer.highest_priority > 40
    assert info.priority[info.key.argmax()] == agent._buffer.highest_priority
    assert info.priority.min() < 40


def test_huber():
    error = tf.constant([-3.0, 0.5])
    np.testing.assert_allclose(losses.huber(error, 1.0), [2.5, 0.125])
    np.testing.assert_allclose(losses.huber(error, None), [4.5, 0.125])


def test_a_stray_axis_is_refused_instead_of_broadcast():
    flat = tf.zeros(3)
    with pytest.raises(ValueError, match=r"r_t is \(3, 1\)"):
        losses.td_error(flat, tf.zeros([3, 1]), flat, flat)


def test_no_gradient_flows_through_the_target():
    v_tm1, v_t = tf.Variable([1.0]), tf.Variable([2.0])
    with tf.GradientTape() as tape:
        error = losses.td_error(v_tm1, tf.ones(1), tf.ones(1), v_t)
    before, after = tape.gradient(error, [v_tm1, v_t])
    assert (before.numpy().tolist(), after) == ([-1], None)


def test_dueling_values_average_to_the_state_value(corridor):
    spec = berus.make_environment_spec(corridor())
    network = networks.build(networks.QNetwork(spec, [], dueling=True), spec.observations)
    next(v for v in network.variables if v.shape == (3,)).assign([10, 1, 3])
    np.testing.assert_allclose(network(tf.zeros([1, 5])), [[9, 11]])


def test_the_encoder_treats_each_leaf_as_its_spec_suggests(corridor):
    encoder = networks.ObservationEncoder(corridor(nested=True).observation_spec())
    observation = {"time": np.int32([2, 0]), "more": (np.uint8([[51], [255]]), np.eye(2) * 3)}
    expected = [[0.2, 3, 0, 0, 0, 1, 0], [1, 0, 3, 1, 0, 0, 0]]
    np.testing.assert_allclose(encoder(observation), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("shape", "features"), [((84, 84, 4), 7 * 7 * 64), ((10, 10, 4), 8 * 8 * 16), ((10, 5), 50)]
)
def test_images_get_convolutions(shape, features):
    encoder = networks.ObservationEncoder(berus.specs.Array(shape, np.uint8))
    assert encoder(np.zeros((2, *shape), np.uint8)).shape == (2, features)


@pytest.mark.parametrize(("delta", "expected"), [(None, 1.0), (2.0, (0.25 + 2) / 8 + 0.25 / 2)])
def test_quantile_regression(delta, expected):
    # The levels are 1/4 and 3/4. The errors are 1 and 3 for the first, and -1 and 1 for the second.
    loss = losses.quantile_regression(tf.constant([[0.0], [2]]), tf.constant([[1.0], [3]]), delta)
    assert loss.numpy() == pytest.approx([expected])


def test_quantiles_bootstrap_from_the_action_with_the_best_mean(corridor):
    spec = berus.make_environment_spec(corridor())
    dqn, observation = DQN(spec, DQN.Config(quantiles=2, discount=0.5)), tf.zeros([1, 5])
    assert dqn.network(observation).shape == [2, 1, 2]
    dqn.network = lambda _: tf.constant([[[0.0, 9]], [[2, 9]]])
    dqn.target_network = lambda _: tf.constant([[[-4.0, 0]], [[6, 4]]])
    loss = dqn.loss(Transition(observation, [0], tf.ones(1), tf.ones(1), observation), None)
    assert (loss.value.numpy(), loss.priorities.numpy()) == ([1], [1])  # The targets are 1 and 3.
    dqn.network = dqn.target_network = lambda _: tf.zeros([1, 2])
    with pytest.raises(berus.UsageError, match=r"must give \[N, B, A\]"):
        dqn.loss(Transition(observation, [0], tf.ones(1), tf.ones(1), observation), None)


@pytest.mark.long
def test_quantiles_learn_the_spread_of_a_noisy_reward(trained):
    def noisy(seed):
        return berus.wrappers.RewardNoise(berus.environments.load("probe:value", seed), 1.0, 0)

    agent = trained("dqn", noisy, 4_000, {"quantiles": 3, "dueling": True, "batch_size": 128})
    assert agent._policy.on_numpy
    quantiles = agent.definition.network(tf.eye(2)).numpy()[:, 0, 0]
    assert quantiles == pytest.approx([1 - 0.967, 1, 1 + 0.967], abs=0.25)
