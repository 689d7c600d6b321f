import numpy as np
import pytest
import tensorflow as tf
import tree

import berus
from berus import losses
from berus.adders import RowKind
from berus.agents import make_agent
from berus.agents.agent57.bandit import SlidingWindowUCB, arm_betas, arm_discounts
from berus.agents.agent57.novelty import EpisodicMemory, Novelty, NoveltySettings
from berus.agents.sequences import as_rollout, time_first
from berus.losses.value import signed_hyperbolic, signed_parabolic

SMALL = {"burn_in": 0, "sequence_length": 6, "sequence_period": 6, "lstm_size": 4, "arms": 4}


def test_the_arms():
    betas, discounts = arm_betas(32, 0.3), arm_discounts(32, 0.9999, 0.99)
    assert betas[[0, 15, 31]] == pytest.approx([0, 0.15, 0.3])
    assert discounts[[0, 31]] == pytest.approx([0.9999, 0.99])
    assert (np.diff(betas) >= 0).all()
    assert (np.diff(discounts) < 0).all()
    assert arm_discounts(3, 0.9999, 0.99)[1] == pytest.approx(0.999)
    for count in range(1, 12):
        both = np.array([arm_betas(count, 0.3), arm_discounts(count, 1.0, 0.99)])
        assert both.shape == (2, count)
        assert np.isfinite(both).all()
        assert both[0, 0] == 0


@pytest.mark.parametrize(("window", "follows"), [(40, True), (10_000, False)])
def test_the_bandit_follows_a_change_of_the_best_arm(window, follows):
    bandit, rng = SlidingWindowUCB(4, window, epsilon=0.1, optimism=0.3), np.random.default_rng(0)
    for paying, episodes in (1, 2000), (3, 150):
        arms = []
        for _ in range(episodes):
            arms.append(bandit.choose(rng))
            bandit.history.append((arms[-1], float(arms[-1] == paying)))
        if paying == 1:
            assert arms.count(1) > 0.7 * episodes
    assert (arms[-50:].count(3) > 30 and bandit.best() == 3) == follows


def test_the_episodic_bonus_falls_on_revisits_and_returns_in_a_new_episode():
    novelty = Novelty(NoveltySettings(10, 1e-4, 100, 5.0))
    start, goal = np.float32([0, 0]), np.float32([3, 4])
    memory = EpisodicMemory(100, start)
    bonuses = [novelty.episodic(memory, goal) for _ in range(13)]
    assert bonuses[0] == pytest.approx(1 / ((1e-4 / (1 - 0.008 + 1e-4)) ** 0.5 + 0.001))
    assert bonuses[1:] == pytest.approx(
        [1 / (min(n, 10) ** 0.5 + 0.001) for n in range(1, 13)], 1e-3
    )
    assert novelty.episodic(EpisodicMemory(100, start), goal) >= bonuses[0]


def test_the_episodic_memory_keeps_the_latest():
    memory = EpisodicMemory(5, np.float32([0]))
    found = [sorted(memory.visit(np.float32([x]), 3)) for x in (1, 2, 3, 4, 5, 6, 0)]
    assert found[:3] == [[1], [1, 4], [1, 4, 9]]
    assert found[-1] == [4, 9, 16]


def test_the_lifelong_factor_is_a_clipped_standardised_error():
    novelty = Novelty(NoveltySettings(10, 1e-4, 100, 5.0))
    assert [novelty.lifelong(error) for error in (1.0, 3.0, 0.0)] == pytest.approx([1, 2, 1])
    for _ in range(100):
        novelty.lifelong(1.0)
    assert novelty.lifelong(50.0) == 5


@pytest.mark.parametrize("seed", range(5))
def test_retrace_equals_a_brute_force_sum(seed):
    rng, length = np.random.default_rng(seed), 9
    q, reward, v = rng.normal(size=(3, length)).astype(np.float32)
    discount, ratio = rng.choice(np.float32([0, 0.9, 0.9]), length), 2 * rng.random(length, "f")
    onward, expected = rng.random(length) < 0.8, []
    for start in range(length):
        total, weight = q[start], 1.0
        for t in range(start, length):
            total += weight * (reward[t] + discount[t] * v[t] - q[t])
            if t + 1 == length or not onward[t]:
                break
            weight *= discount[t] * 0.95 * min(1, ratio[t + 1])
        expected.append(total)
    found = losses.retrace(*map(tf.constant, (q, reward, discount, v, onward, ratio)), 0.95)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.fixture(scope="module")
def idle():
    """An agent that has acted but not learned, and a batch of its sequences."""
    environment = berus.environments.load("probe:memory?delay=3")
    config = SMALL | {"min_replay_size": 1, "updates_per_step": 1e-9, "bandit_epsilon": 1.0}
    agent = make_agent("agent57", berus.make_environment_spec(environment), config)
    berus.EnvironmentLoop(environment, agent, logger=berus.loggers.NoOpLogger()).run(40)
    return agent.definition, tree.map_structure(tf.constant, agent._replay.sample(16).data)


@pytest.mark.long
def test_the_bonus_cannot_change_the_first_arms_action(idle):
    q = [tf.constant([[1.0, 0.0]] * 2), tf.constant([[0.0, 50.0]] * 2)]
    mixed = idle[0].mixed_values(q, tf.constant([0, 3])).numpy()
    assert mixed[0] == pytest.approx([1, 0])
    assert mixed[1] == pytest.approx([1, float(signed_hyperbolic(0.3 * signed_parabolic(50.0)))])


def test_a_row_holds_the_arm_and_the_last_action_and_rewards(idle):
    definition, batch = idle
    steps, previous = as_rollout(batch), definition.previous_step(time_first(batch))
    real = steps.mask
    assert (steps.last & real).numpy().any()
    assert len(np.unique(previous["arm"])) > 1
    earlier = {
        "arm": previous["arm"][:-1],
        "action": steps.action,
        "reward": steps.reward,
        "bonus": steps.extras["earned"],
    }
    for name, value in earlier.items():
        np.testing.assert_array_equal(previous[name][1:][real], value[real])
    for name, blank in ("action", -1), ("reward", 0), ("bonus", 0):
        assert set(previous[name][:-1][steps.first].numpy()) == {blank}


def test_both_networks_bootstrap_from_the_mixed_policy(idle, monkeypatch):
    definition, batch = idle
    ones = tf.ones_like(batch.reward)
    batch = batch._replace(
        action=tf.zeros_like(batch.action),
        reward=0 * ones,
        discount=ones,
        extras=batch.extras | {"earned": 0 * ones, "arm": tf.fill(ones.shape, 3)},
        mask=tf.fill(ones.shape, int(RowKind.TRANSITION)),
    )

    def values(*row):
        return signed_hyperbolic(tf.broadcast_to(tf.constant(row), [*ones.shape[::-1], 2]))

    # Alone, the first network would pick action 0. With 0.3 of the second, action 1 wins.
    q, target_q = (values(2.0, 1.0), values(0.0, 10.0)), (values(100.0, 3.0), values(100.0, 8.0))
    monkeypatch.setattr(definition, "unroll", lambda _: (q, target_q))
    errors = signed_hyperbolic(0.99 * 3) - signed_hyperbolic(2.0), signed_hyperbolic(0.99 * 8)
    expected = 0.5 * float(errors[0] ** 2 + errors[1] ** 2)
    assert definition.loss(batch, None).value.numpy() == pytest.approx(expected, rel=1e-3)


def test_the_lifelong_error_falls_with_training_and_its_target_stays(idle, gradients):
    definition, batch = idle
    objective, network = definition.objectives()[1], definition.lifelong
    observation = batch.observation[:, -1]
    before, target = np.mean(network(observation)), [v.numpy() for v in network.target.variables]
    step = tf.function(lambda: objective.loss(batch, None).value, autograph=False)
    for _ in range(40):
        found = gradients(step, objective.variables)
        objective.optimizer.apply(list(map(tf.constant, found)), objective.variables)
    assert np.mean(network(observation)) < 0.5 * before
    tree.map_structure(np.testing.assert_array_equal, target, [*network.target.variables])
