import dm_env
import numpy as np
import pytest
import tensorflow as tf
import tree

import berus
from berus.adders import RowKind
from berus.agents import load_policy, make_agent
from berus.agents.bsuite_specialist.agent import BsuiteSpecialist
from berus.agents.bsuite_specialist.policy import CountBonusPolicy
from berus.networks.scale_free import MaxAbsLinear, PopArtHead
from berus.types import MaskedStep
from berus.wrappers import RewardScale

SCALAR = berus.specs.Array((), np.float32)


def definition(**config):
    observations, actions = berus.specs.Array([1], np.float32), berus.specs.DiscreteArray(2)
    spec = berus.specs.EnvironmentSpec(observations, actions, SCALAR, SCALAR)
    return BsuiteSpecialist(spec, BsuiteSpecialist.Config(**config))


def two_episodes(last_discount):
    """Two steps, their final observation, and a step of the next episode, as one sequence."""
    step, final = int(RowKind.TRANSITION), int(RowKind.FINAL)
    rows = MaskedStep(
        observation=np.float32([[1], [2], [3], [1], [2]]),
        action=np.int32([0, 1, 0, 1, 0]),
        reward=np.float32([1, 2, 0, 100, 7]),
        discount=np.float32([1, last_discount, 0, 1, 1]),
        start_of_episode=np.array([True, False, False, True, False]),
        extras=np.float32([[0], [1], [0], [0], [1]]),
        mask=np.int8([step, step, final, step, step]),
    )
    return tree.map_structure(lambda x: tf.constant(x[None]), rows)


def test_a_head_keeps_its_predictions_when_its_targets_move():
    head, features = PopArtHead(3, 2, decay=0.5, min_relative_scale=0.01), tf.eye(3)
    everywhere = tf.constant([True, True, False])
    assert head.adapt(tf.constant([1.0, 3, 9]), everywhere).numpy() == pytest.approx(
        [-1, 1, 7], rel=1e-3
    )
    assert head.predict(features).numpy() == pytest.approx(2)
    head.weights.assign(np.arange(9).reshape(3, 3) % 4)
    before = head.predict(features).numpy()
    head.adapt(tf.constant([500.0, -900, 0]), everywhere)
    assert head.scale() > 500
    assert head.predict(features).numpy() == pytest.approx(before, abs=1e-3)


def test_inputs_are_divided_by_their_largest_absolute_values():
    layer = MaxAbsLinear(3, 1, deviation=0.0)
    layer.weights.assign([[1], [10], [100]])
    layer.update_scale(tf.constant([[-4e-6, 1e6, 0], [1e-6, 2e6, 0]]))
    layer.update_scale(tf.zeros([1, 3]))
    assert layer(tf.constant([[1e-6, 1e6, 5]])).numpy() == pytest.approx(5.25)


@pytest.mark.parametrize(
    ("last_discount", "reward_model", "expected"),
    [
        (0, False, [1 + 0.5 * (5 + 0.5 * 2), 2, 105]),
        (1, False, [1 + 0.5 * (5 + 0.5 * 7), 7, 105]),
        # The model predicts 4. It stands in for every reward but a terminal one.
        (0, True, [4 + 0.5 * (5 + 0.5 * 2), 2, 4 + 5]),
        (1, True, [4 + 0.5 * (5 + 0.5 * (4 + 5)), 4 + 5, 4 + 5]),
    ],
)
def test_returns_at_an_episodes_end(last_discount, reward_model, expected):
    agent, targets = definition(discount=0.5, trace_decay=0.5, reward_model=reward_model), []
    for head, prediction in (agent.values, 10.0), (agent.rewards, 4.0):
        head.adapt(tf.constant([prediction]), tf.constant([True]))
    agent.values.adapt = lambda returns, mask: targets.append(returns[mask]) or returns
    agent.loss(two_episodes(last_discount), None)
    assert targets[0].numpy() == pytest.approx(expected)


def test_a_final_observation_is_valued_with_its_memory():
    agent = definition(memory_decay=0.5)
    agent.features = lambda inputs, memory: memory
    assert agent.sequence_features(two_episodes(1)).numpy().ravel().tolist() == [0, 1, 2.5, 0, 1]


@pytest.mark.parametrize(("softness", "expected"), [(0, 1), (1, 1 / (1 + np.exp(-1)))])
def test_the_bootstrap_is_soft_and_legal(softness, expected):
    q, legal = tf.constant([[0.0, 1, 50]]), tf.constant([[True, True, False]])
    assert definition(softness=softness).soft_value(q, legal).numpy() == pytest.approx([expected])


@pytest.mark.long
def test_the_size_of_rewards_changes_no_action(play):
    def actions(scale):
        environment = RewardScale(berus.environments.load("bsuite:bandit/0", 0), scale)
        agent = make_agent(
            "bsuite_specialist", berus.make_environment_spec(environment), {"n_step": 4}
        )
        return np.divide(play(agent, environment, 600), scale).tolist()

    small = actions(2.0**-10)  # Powers of two round alike.
    assert small == actions(2.0**10)
    assert np.mean(small[-100:]) > 0.85


@pytest.mark.long
def test_it_remembers_a_cue(final_return):
    assert final_return("bsuite_specialist", "probe:memory?delay=20", 4_000) > 0.9


@pytest.mark.long
def test_it_opens_a_lock_that_random_actions_would_not(final_return):
    assert final_return("bsuite_specialist", "probe:exploration?length=24", 8_000, episodes=1) == 1


def test_the_bonus_ends_when_the_counts_overflow(corridor):
    environment = corridor()
    spec = berus.make_environment_spec(environment)
    agent = make_agent("bsuite_specialist", spec, {"map_capacity": 20, "min_replay_size": 100})
    policy = agent._policy
    assert isinstance(policy, CountBonusPolicy)
    assert policy.on_numpy

    def bonus_after(observations):
        agent.observe_first(timestep := environment.reset())
        agent.observe(agent.select_action(timestep.observation), environment.step(0))
        for observation in observations:
            agent.observe_first(timestep)
            agent.select_action(np.float32(observation))
        return policy.get_state(0)["bonus"]

    start = environment.reset().observation
    assert bonus_after([start]).any()
    assert not bonus_after([*np.arange(100).reshape(20, 5), start]).any()


@pytest.mark.parametrize(
    ("reward", "penalty", "varied"), [(0, 1, True), (1, 1, False), (0, 0, False)]
)
def test_evaluation_leaves_a_loop_that_pays_nothing(reward, penalty, varied, tmp_path):
    spec = definition().spec
    agent = make_agent("bsuite_specialist", spec, {"repeat_penalty": penalty})
    agent.definition.values.biases.assign([[0, 1.25, 0]])  # Action 0 is better by 2.5 errors.
    agent.save_policy(tmp_path / "policy.npz")
    actor, wall, actions = load_policy(tmp_path / "policy.npz"), np.float32([1]), []
    actor.observe_first(dm_env.restart(wall))
    for _ in range(5):
        actions.append(actor.select_action(wall))
        actor.observe(actions[-1], dm_env.transition(np.float32(reward), wall))
    assert actions == [0, 0, 0, varied, 0]
