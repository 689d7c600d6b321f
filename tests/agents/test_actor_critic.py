import dm_env
import numpy as np
import pytest
import tensorflow as tf
import tree
from dm_env import specs

import berus
from berus import losses
from berus.agents import Rollout, make_agent
from berus.agents.ppo import Minibatch
from berus.agents.sequences import as_rollout, shuffled_minibatches
from berus.environments.game import Game
from berus.wrappers import RewardScale


class Dials(Game):
    """One step. Two dials, with three and two settings, pay a half each for the right one."""

    def observation_spec(self):
        return specs.Array([1], np.float32)

    def action_spec(self):
        return specs.BoundedArray([2], np.int32, [-1, 0], [1, 1])

    def _start(self):
        pass

    def _act(self, action):
        return np.mean(self.action_spec().validate(action) == [-1, 1]), True

    def _observe(self):
        return np.ones(1, np.float32)


@pytest.mark.long
@pytest.mark.parametrize("returns", ["gae", "lambda", "n_step"])
def test_a2c_waits_for_a_delayed_reward(final_return, corridor, returns):
    config = {"returns": returns, "rollout_length": 4}
    assert final_return("a2c", lambda _: corridor(), 3_000, config, envs=4, episodes=1) == 1


@pytest.mark.long
def test_without_a_discount_a2c_takes_the_quick_reward(final_return, corridor):
    config = {"discount": 0, "rollout_length": 4}
    assert final_return("a2c", lambda _: corridor(), 3_000, config, envs=4, episodes=1) < 0.3


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("actor_critic_rnn", {"rollout_length": 8}),
        ("impala", {"rollout_length": 4, "batch_size": 8}),
        (
            "ppo",
            {
                "rollout_length": 32,
                "lstm_size": 32,
                "sequence_length": 8,
                "learning_rate": 1e-3,
                "activation": "relu",
                "entropy_cost": 0.02,
            },
        ),
    ],
)
def test_memory_needs_recurrence(final_return, name, config):
    assert final_return(name, "probe:memory", 12_000, config, envs=4) > 0.9
    assert final_return(name, "probe:memory", 12_000, config | {"lstm_size": 0}, envs=4) < 0.3


@pytest.mark.parametrize("name", ["actor_critic_rnn", "impala"])
def test_before_any_update_the_learner_has_the_actors_logits_across_a_reset(name):
    class Telling(berus.agents.runtime.registry.load_definition(name)):
        def policy_extras(self, parameters):
            return {"behaviour": parameters}

    environment = berus.environments.load("probe:memory")
    config = {"rollout_length": 3}
    config |= {"batch_size": 2} if name == "impala" else {"learn_at_episode_end": False}
    agent = make_agent(Telling, berus.make_environment_spec(environment), config)
    rollouts = []

    def take_instead_of_learning():
        if agent._buffer.should_update(agent.steps):
            leaves = [tf.constant(leaf[0]) for leaf in agent._buffer.sample().data]
            batch = tree.unflatten_as(agent._buffer.signature, leaves)
            rollouts.append(as_rollout(batch) if name == "impala" else batch)

    agent.update = take_instead_of_learning
    berus.EnvironmentLoop(environment, agent, logger=berus.loggers.NoOpLogger()).run(3)
    assert len(rollouts) >= 3
    for rollout in rollouts:
        ours = agent.definition.unroll(rollout).policy.logits[rollout.mask]
        np.testing.assert_allclose(ours, rollout.extras["behaviour"][rollout.mask], atol=1e-7)
        assert np.abs(ours).max() > 1e-4


def test_what_is_in_the_padding_changes_no_loss(corridor):
    environment = corridor()
    config = {"rollout_length": 6, "batch_size": 2}
    agent = make_agent("impala", berus.make_environment_spec(environment), config)
    log = berus.loggers.NoOpLogger()
    berus.EnvironmentLoop(environment, agent, logger=log, should_update=False).run(2)
    clean = agent._buffer.replay.sample(2).data
    dirty = tree.map_structure(np.copy, clean)
    for leaf in (dirty.observation, dirty.reward, dirty.discount, dirty.extras["behaviour"]):
        leaf[:, 4:] = 7
    dirty.reward[:, 3] = 7

    def loss(batch):
        prepared = agent.definition.prepare(tree.map_structure(tf.constant, batch), None)
        return agent.definition.loss(tree.map_structure(lambda x: x[0], prepared), None).value

    assert loss(clean) == loss(dirty) != 0


@pytest.mark.long
def test_one_environment_is_learned_from_at_each_episodes_end_in_a_few_lengths(trained):
    agent = trained("a2c", "bsuite:catch/0", 60, {"rollout_length": 12})
    assert agent._learner.updates_done == len(agent.returns)
    assert {shapes[1][1] for shapes in agent._learner._compiled} == {9, 12}


def test_the_first_short_rollout_length_and_the_halves_are_compiled_once_they_pay(monkeypatch):
    monkeypatch.setattr("berus.agents.runtime.buffers._WORTH_COMPILING", 16)
    environment = berus.environments.load("probe:value")
    spec = berus.make_environment_spec(environment)
    agent, lengths = make_agent("a2c", spec, {"rollout_length": 16}), []
    for steps in 5, 8, 3, 6, 5, 7, 3:
        agent.observe_first(timestep := environment.reset())
        for _ in range(steps):
            action = agent.select_action(timestep.observation)
            agent.observe(action, dm_env.transition(0.0, timestep.observation))
        lengths.append(agent._buffer.sample().data[0].shape[1])
        agent.restore(agent.save())
    assert lengths == [16, 16, 16, 8, 5, 8, 4]


def test_each_epoch_has_every_step_once():
    steps = tf.reshape(tf.range(1, 22), [7, 3])
    shuffled = shuffled_minibatches(steps, 2, 4, 2, tf.constant([1, 2])).numpy()
    assert shuffled.shape == (8, 2, 3)
    for epoch in (shuffled[:4], shuffled[4:]):
        assert sorted(epoch[epoch > 0]) == list(range(1, 22))
    assert ((shuffled[:, 1] == shuffled[:, 0] + 3) | (shuffled[:, 1] == 0)).all()
    assert (shuffled[:4] != shuffled[4:]).any()


@pytest.fixture(scope="module")
def ppo():
    spec = berus.make_environment_spec(Dials())
    config = {"trace_decay": 0.5, "clip_epsilon": 0.25, "value_cost": 3, "entropy_cost": 0.1}
    return make_agent("ppo", spec, config).definition


def test_ppos_advantages_are_gae_and_stop_at_an_episodes_end(ppo):
    v_tm1, r_t, v_t = np.float32([[1, 2, 4], [1, 0, 3], [2, 8, 6]])[..., None]
    discount_t, continues_t = np.full([3, 1], 0.5, np.float32), [[True], [False], [False]]
    advantages, targets = ppo.estimate_advantages(v_tm1, r_t, discount_t, v_t, continues_t)
    # The TD errors are 1, 2 and 2. The second step meets a time limit, so it still bootstraps.
    np.testing.assert_allclose(advantages[:, 0], [1 + 0.25 * 2, 2, 2])
    np.testing.assert_allclose(targets[:, 0], [2.5, 4, 6])


def test_ppos_loss_is_the_clipped_surrogate_with_value_and_entropy_terms(ppo):
    ratio = tf.constant([[0.5, 0.5, 2, 2, 1.1, 9]])
    advantages = tf.constant([[1.0, -1, 1, -1, 1, -9]])
    extras = {"sample": tf.zeros([1, 6, 2], tf.int32)}
    rollout = Rollout(tf.ones([1, 6, 1]), *[None] * 6, extras, mask=ratio < 9)
    outputs = ppo.unroll(rollout)
    old_log_prob = outputs.policy.log_prob(extras["sample"]) - tf.math.log(ratio)
    loss = ppo.loss(Minibatch(rollout, advantages, outputs.values + 2, old_log_prob), None)
    surrogate = -np.mean([0.5, -0.75, 1.25, -2, 1.1])
    assert np.mean(losses.clipped_surrogate(ratio, advantages, 0.25)[0, :5]) == pytest.approx(
        surrogate, abs=1e-6
    )
    assert float(loss.value) == pytest.approx(surrogate + 3 * 2 - 0.1 * np.log(6), abs=1e-3)
    assert float(loss.metrics["clipped"]) == pytest.approx(4 / 5)


@pytest.mark.long
@pytest.mark.parametrize(
    "task", ["probe:continuous?dimensions=2", lambda _: Dials()], ids=["gaussian", "dials"]
)
def test_ppo_learns_other_kinds_of_action(final_return, task):
    config = {"rollout_length": 32, "learning_rate": 2e-3}
    assert final_return("ppo", task, 6_000, config, envs=4) > 0.7


@pytest.mark.long
def test_ppo_learns_the_same_from_rewards_times_1000_if_it_normalises_them(trained, corridor):
    def weights(scale, **config):
        def factory(seed):
            return RewardScale(corridor(), scale)

        agent = trained("ppo", factory, 256, {"rollout_length": 32, **config}, envs=2)
        return np.concatenate([v.numpy().ravel() for v in agent.definition.network.variables])

    plain = weights(1)
    np.testing.assert_allclose(weights(1000), plain, atol=1e-4)
    assert abs(weights(1000, normalize_rewards=False) - plain).max() > 1e-2


def test_the_environment_gets_the_clipped_action_and_the_learner_the_raw_one():
    environment = berus.environments.load("probe:continuous?dimensions=50")
    agent = make_agent("ppo", berus.make_environment_spec(environment))
    observation = environment.reset().observation
    agent.observe_first(dm_env.restart(observation))
    action, raw = agent.select_action(observation), agent._policy.extras(0)["sample"]
    assert abs(raw).max() > 1
    np.testing.assert_allclose(action, np.clip(raw, -1, 1))
