"""The three agents' losses, with networks that are replaced by simple functions."""

import numpy as np
import pytest
import tensorflow as tf

import berus
from berus import losses
from berus.agents import D4PG, MPO, TD3, make_agent
from berus.agents.mpo import e_step, m_step
from berus.specs import Array, BoundedArray
from berus.types import Transition

SCALAR = Array((), np.float32)
SPEC = berus.specs.EnvironmentSpec(
    Array([1], np.float32), BoundedArray([1], np.float32, 0, 4), SCALAR, SCALAR
)
SEED = tf.constant([1, 2], tf.int64)
LOG = np.log


def batch(rewards, discounts, actions=3.0):
    """The action 3 is 0.5 to the networks."""
    rows = len(rewards)
    fields = (
        tf.zeros([rows, 1]),
        tf.fill([rows, 1], actions),
        rewards,
        discounts,
        tf.ones([rows, 1]),
    )
    return Transition(*(tf.cast(x, tf.float32) for x in fields))


def test_td3_bootstraps_from_the_lesser_critic():
    agent = TD3(SPEC, TD3.Config(discount=0.5, target_noise=0))
    agent.target_policy = lambda o: np.arctanh(0.25) * o
    agent.target_critic = lambda o, a: tf.stack([40 * a[:, 0], 32 * a[:, 0]])
    agent.critic = lambda o, a: tf.stack([2 * a[:, 0], 6 * a[:, 0]])
    loss = agent.critic_loss(batch([1, 1], [1, 0]), SEED)
    # The targets are 1 + 0.5 * 8 and 1, and the critics give 1 and 3.
    assert loss.value.numpy() == pytest.approx([(16 + 4) / 2, (0 + 4) / 2])
    assert loss.priorities.numpy() == pytest.approx([3, 1])


def test_td3_clips_the_noise_and_then_the_action():
    agent = TD3(SPEC, TD3.Config(target_noise=1e6, target_noise_clip=0.5))
    agent.target_policy = lambda o: np.arctanh(0.75) * o
    assert np.unique(agent.target_action(tf.ones([64, 1]), SEED)) == pytest.approx([0.25, 1])


@pytest.mark.long
def test_td3_moves_its_policy_and_targets_on_every_second_update(trained):
    config = {"min_replay_size": 8, "fused_updates": 1, "n_step": 1}
    none, one, two = (
        trained("td3", "probe:continuous", steps, config).definition.get_weights()
        for steps in (7, 8, 9)
    )

    def changed(before, after):
        return {name for name in before if (before[name][0] != after[name][0]).any()}

    assert changed(none, one) == {"critic"}
    assert changed(one, two) == {"critic", "policy", "target_critic", "target_policy"}


def test_the_projection_splits_each_value_between_its_neighbours():
    values = tf.constant([[-5.0, 0.5, 2.0, 9.0], [3.0, 3.0, 4.0, -1.5]])
    probabilities, support = tf.constant([[0.1, 0.2, 0.3, 0.4]] * 2), tf.constant([-2.0, 0, 2, 4])
    expected = np.array([[0.1, 0.15, 0.35, 0.4], [0.3, 0.1, 0.15, 0.45]])
    projected = losses.categorical_projection(values, probabilities, support)
    assert projected.numpy() == pytest.approx(expected, abs=1e-6)


def test_d4pgs_losses():
    config = D4PG.Config(discount=0.5, num_atoms=3, vmin=0.0, vmax=4.0, saturation_cost=2)
    agent = D4PG(SPEC, config)
    agent.target_critic = lambda o, a: tf.constant(LOG([[[0.5, 0.25, 0.25]] * 2]), tf.float32)
    agent.critic = lambda o, a: tf.constant(LOG([[[0.125, 0.375, 0.5]] * 2]), tf.float32)
    agent.policy = lambda o: o + 3
    steps = batch([1, 9], [1, 0])
    # The first item takes the atoms to 1, 2 and 3. The second ends beyond the highest.
    first = -(0.25 * LOG(0.125) + 0.625 * LOG(0.375) + 0.125 * LOG(0.5))
    assert agent.critic_loss(steps, SEED).value.numpy() == pytest.approx([first, LOG(2)])
    assert agent.support().numpy().tolist() == [0, 2, 4]
    assert agent.policy_loss(steps, SEED).value.numpy() == pytest.approx([2 * 9 - 68.75] * 2)


def test_d4pgs_atoms_cover_every_return_that_the_rewards_allow():
    agent = D4PG(SPEC, D4PG.Config(discount=0.75, num_atoms=3))
    assert np.isfinite(agent.critic_loss(batch([0], [1]), SEED).value)
    agent.critic_loss(batch([-1, 6], [1, 0]), SEED)
    agent.critic_loss(batch([0.5], [1]), SEED)
    assert agent.support().numpy().tolist() == [-4, 1, 6]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"vmin": 0}, "both vmin and vmax"),
        ({"vmin": 1, "vmax": 1}, "must be below vmax"),
        ({"discount": 1}, "Give vmin and vmax"),
        ({"num_atoms": 1}, "at least 2"),
    ],
)
def test_d4pg_refuses_atoms_that_span_nothing(config, message):
    with pytest.raises(berus.UsageError, match=message):
        make_agent("d4pg", SPEC, config)


def test_the_e_step_and_its_dual(gradients):
    q, temperature = tf.constant([[7.0], [7 + 2 * LOG(3)]], tf.float32), tf.Variable(2.0)
    weights, dual = e_step(q, temperature, 0.1)
    assert weights.numpy().ravel() == pytest.approx([0.25, 0.75])
    assert dual.numpy() == pytest.approx([2 * (0.1 + LOG(2 / 3**0.5))], rel=1e-5)
    # Its slope is epsilon less the weights' KL from uniform ones.
    [slope] = gradients(lambda: e_step(q, temperature, 0.1)[1], [temperature])
    assert slope == pytest.approx(0.1 - 0.25 * LOG(0.5) - 0.75 * LOG(1.5), rel=1e-4)


def test_the_m_step_fits_and_bounds_the_mean_and_the_deviation_apart():
    target = losses.Gaussian(tf.zeros([1, 1]), tf.zeros([1, 1]))
    online = losses.Gaussian(tf.ones([1, 1]), tf.math.log([[2.0]]))
    actions, weights = tf.constant([[[1.0]], [[3.0]]]), tf.constant([[0.25], [0.75]])
    loss, kl = m_step(online, target, actions, weights)
    of_mean, of_deviation = 0.75 * 4 / 2, (0.25 * 1 + 0.75 * 9) / 8 + LOG(2)
    assert loss.numpy() == pytest.approx([of_mean + of_deviation + LOG(2 * np.pi)])
    assert kl.numpy().ravel() == pytest.approx([0.5, LOG(2) + 1 / 8 - 1 / 2])


def test_mpos_critic_error_and_the_slopes_of_its_multipliers(gradients):
    agent = MPO(SPEC, MPO.Config(discount=0.5, epsilon_mean=0.01, epsilon_stddev=0.25))
    agent.target_policy = lambda o: tf.constant([[0.0, 5.0]])  # A mean of 0 and a deviation of 1.
    agent.policy = lambda o: tf.constant([[4.0, 5.0]])
    agent.target_critic = lambda o, a: tf.reshape(tf.range(16.0), [1, 16, 1])
    agent.critic = lambda o, a: 4 * tf.transpose(a)
    steps = batch([1], [1])
    assert agent.loss(steps, SEED).priorities.numpy() == pytest.approx([1 + 0.5 * 7.5 - 2])
    [slopes] = gradients(lambda: agent.loss(steps, SEED).value, [agent.log_multipliers])
    assert slopes.ravel() == pytest.approx([10 * (0.01 - 0.08), 10 * 0.25])


@pytest.mark.long
@pytest.mark.parametrize("name", ["td3", "d4pg", "mpo"])
def test_it_learns_to_match_a_target(final_return, name):
    config = {"min_replay_size": 200, "batch_size": 64}
    assert final_return(name, "probe:continuous", 3_000, config) > 0.8
