import dm_env
import numpy as np
import pytest
import tensorflow as tf
import tree
from dm_env import specs

import berus
from berus.adders import RowKind
from berus.agents import make_agent
from berus.agents.sequences import as_rollout, time_first
from berus.losses.returns import sequence_priority
from berus.losses.value import select, signed_hyperbolic, signed_parabolic

SMALL = {"burn_in": 2, "sequence_length": 6, "sequence_period": 3, "lstm_size": 4}
IDLE = {**SMALL, "min_replay_size": 1, "updates_per_step": 1e-9}


class Stroll(dm_env.Environment):
    """Episodes of 1, 2, 3, ... steps, which terminate and time out in turn."""

    def __init__(self):
        self._length, self._rng = 0, np.random.default_rng(0)

    def reset(self):
        self._time, self._length = 0, self._length % 5 + 1
        return dm_env.restart(self._observation())

    def step(self, action):
        self._time += 1
        end = dm_env.termination if self._length % 2 else dm_env.truncation
        make = end if self._time == self._length else dm_env.transition
        return make(3.0 * self._rng.normal(), self._observation())

    def _observation(self):
        return self._rng.normal(size=3).astype(np.float32)

    def observation_spec(self):
        return specs.Array([3], np.float32)

    def action_spec(self):
        return specs.DiscreteArray(3)


def sampled(play, name="r2d2", **config):
    """An agent that has acted but not learned, and a sample of its sequences."""
    environment = Stroll()
    agent = make_agent(name, berus.make_environment_spec(environment), IDLE | config)
    play(agent, environment, 30)
    info, data = agent._replay.sample(24)
    return agent.definition, info, tree.map_structure(tf.constant, data)


def test_value_rescaling():
    x = np.float32([-1e4, -3, -1e-6, 0, 1e-6, 3, 1e4])
    assert signed_hyperbolic(x).numpy()[[1, 3, 5]] == pytest.approx([-1.003, 0, 1.003])
    np.testing.assert_allclose(signed_parabolic(signed_hyperbolic(x)), x, rtol=1e-5)


def test_a_priority_blends_the_largest_and_the_mean_real_error():
    errors, mask = tf.constant([[1.0], [-2], [3], [99]]), tf.constant([[True]] * 3 + [[False]])
    assert sequence_priority(errors, mask).numpy() == pytest.approx([2.9])
    assert sequence_priority(errors, tf.zeros_like(mask)).numpy() == [0]


@pytest.mark.long
@pytest.mark.parametrize("name", ["r2d2", "agent57"])
def test_an_actors_first_priorities_are_the_learners(play, name):
    definition, info, batch = sampled(play, name, burn_in=0)
    assert len(set(info.priority)) > 5
    np.testing.assert_allclose(info.priority, definition.loss(batch, None).priorities, rtol=1e-4)


def row_by_row(network, definition, sequence):
    """The values of each row, by calling the network as an actor does."""
    state = tree.map_structure(lambda x: x[:1], sequence.extras["cores"])
    previous = {name: sequence.extras[name][:1] for name in ("action", "reward")}
    values = []
    for t in range(len(sequence.mask)):
        if sequence.start_of_episode[t]:
            state = definition.initial_state()["cores"]
            previous = {"action": tf.constant([-1]), "reward": tf.zeros(1)}
        q, state = network(sequence.observation[t : t + 1], definition.context(previous), state)
        previous = {"action": sequence.action[t : t + 1], "reward": sequence.reward[t : t + 1]}
        values.append(q[0].numpy())
    return values


@pytest.mark.long
@pytest.mark.parametrize("burn_in", [0, 2])
def test_the_loss_equals_a_slow_reference(play, burn_in):
    definition, _, batch = sampled(play, burn_in=burn_in, n_step=3, discount=0.9)
    for variable in definition.targets.variables:
        variable.assign(tf.random.stateless_normal(variable.shape, (1, 2), stddev=0.3))
    found = definition.loss(batch, None).value.numpy()
    for index in range(8):
        rows = tree.map_structure(lambda x: x[index], batch)  # noqa: B023
        q, target_q = (
            row_by_row(n, definition, rows) for n in (definition.networks, definition.targets)
        )
        real = rows.mask.numpy() == RowKind.TRANSITION
        real[-1], total = False, 0.0
        for start in np.flatnonzero(real)[np.flatnonzero(real) >= burn_in]:
            t, earned, weight = start, 0.0, 1.0
            while real[t] and t < start + 3:
                earned += weight * rows.reward[t]
                t, weight = t + 1, weight * 0.9 * rows.discount[t]
            target = signed_hyperbolic(
                earned + weight * signed_parabolic(target_q[t][q[t].argmax()])
            )
            total += 0.5 * (target - q[start][rows.action[start]]) ** 2
        assert found[index] == pytest.approx(float(total) / 6, rel=1e-3)


@pytest.mark.long
def test_the_learner_sees_the_values_that_the_actor_saw(play):
    definition, _, batch = sampled(play, epsilon=0.0)
    q, _ = definition.unroll(time_first(batch))
    steps = tree.map_structure(lambda x: x[SMALL["burn_in"] :], as_rollout(batch))
    chosen, best = select(q[:-1], steps.action), tf.reduce_max(q[:-1], -1)
    assert (steps.first & steps.mask).numpy().any()
    np.testing.assert_array_equal(chosen[steps.mask], best[steps.mask])


@pytest.mark.long
def test_the_burn_in_and_the_stored_state_matter_but_get_no_gradient(play):
    definition, _, batch = sampled(play)
    unbroken = batch._replace(start_of_episode=tf.zeros_like(batch.start_of_episode))
    with tf.GradientTape() as tape:
        tape.watch(batch.observation)
        q, _ = definition.unroll(time_first(unbroken))
    gradient = tape.gradient(q, batch.observation).numpy()
    assert not gradient[:, :2].any()
    assert gradient[:, 2:-1].all()
    assert gradient[:, -1].any()  # A last row reaches only one head, whose ReLUs may all be off.
    other_start = tf.concat([1 + batch.observation[:, :1], batch.observation[:, 1:]], 1)
    other_cores = tree.map_structure(lambda x: x + 1, batch.extras["cores"])
    for change in {"observation": other_start}, {"extras": batch.extras | {"cores": other_cores}}:
        changed, _ = definition.unroll(time_first(unbroken._replace(**change)))
        assert not np.allclose(changed, q)


def test_each_environment_has_its_own_epsilon():
    spec = berus.make_environment_spec(Stroll())
    agent = make_agent("r2d2", spec, IDLE | {"epsilon_steepness": 2}, num_environments=3)
    observations, actions = [np.ones(3, np.float32)] * 3, []
    for _ in range(4000):
        for index in range(3):
            agent._policy.reset(index)
        actions.append(agent.select_actions(observations))
    greedy = agent.evaluation_actor()(observations[0])
    random_share = 1.5 * np.mean(np.array(actions) != greedy, axis=0)
    assert random_share == pytest.approx([0.4, 0.16, 0.064], rel=0.2)


@pytest.mark.long
def test_it_remembers_in_episodes_shorter_than_a_sequence(final_return):
    task, often = "probe:memory?delay=3", {"updates_per_step": 0.125}
    assert final_return("r2d2", task, 4_000, often) > 0.9
    assert final_return("dqn", task, 4_000) < 0.3
