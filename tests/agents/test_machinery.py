import collections
import dataclasses
import subprocess
import sys

import dm_env
import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf
import tree

import berus
from berus import agents, specs
from berus.agents import DQN, Decision, Loss, Objective, PolicyContext, Update, make_agent
from berus.agents.experience import Replayed
from berus.agents.runtime.buffers import ReplayBuffer
from berus.agents.runtime.learner import CompiledLearner

SCALAR = specs.Array((), np.float32)


def spec_with(actions, rewards=SCALAR):
    return specs.EnvironmentSpec(specs.Array([5], np.float32), actions, rewards, SCALAR)


DISCRETE = spec_with(specs.DiscreteArray(4))


def weights(agent):
    return np.concatenate([v.numpy().ravel() for v in agent.definition.network.variables])


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_unusual_but_valid_specs_are_learned_from():
    observations = specs.BoundedArray([2], np.float64, -1e308, 1e308)
    spec = spec_with(specs.DiscreteArray(2, np.int16))._replace(observations=observations)
    agent = make_agent("dqn", spec, {"min_replay_size": 1, "fused_updates": 1})
    agent.observe_first(dm_env.restart(np.ones(2)))
    agent.observe(agent.select_action(np.ones(2)), dm_env.termination(1.0, np.ones(2)))
    agent.update()
    assert agent.metrics["loss"] > 0


@pytest.mark.parametrize(
    ("observations", "message"),
    [({"name": dm_env.specs.StringArray(())}, "name.* has the dtype object"), ({}, "empty nest")],
)
def test_observations_without_numbers_are_refused(observations, message):
    with pytest.raises(berus.UsageError, match=message):
        make_agent("dqn", DISCRETE._replace(observations=observations))


def test_the_seed_fixes_a_run_bit_for_bit(play, corridor):
    def run(seed):
        agent = make_agent("dqn", berus.make_environment_spec(corridor()), seed=seed)
        return play(agent, corridor(), 70), weights(agent).tobytes()

    first = run(1)
    assert run(1) == first
    assert all(ours != theirs for ours, theirs in zip(run(2), first, strict=True))


def test_fused_updates_equal_the_same_updates_made_one_at_a_time():
    rng = np.random.default_rng(0)
    signature = berus.adders.NStepTransitionAdder.item_spec(DISCRETE)
    leaves = [(2 * rng.random((6, 8, *s.shape))).astype(s.dtype) for s in tree.flatten(signature)]

    def learn(k):
        tf.random.set_seed(0)
        dqn = DQN(DISCRETE, DQN.Config())
        learner = CompiledLearner(dqn, signature, 0)
        for start in range(0, 6, k):
            learner.learn([leaf[start : start + k] for leaf in leaves])
        variables = (*dqn.network.variables, *dqn.target_network.variables)
        return np.concatenate([v.numpy().ravel() for v in variables])

    online, target = np.split(learn(6), 2)
    assert abs(online - target).max() > 1e-3  # The last copy was two updates ago.
    np.testing.assert_allclose(np.concatenate([online, target]), learn(1), atol=1e-5)


@pytest.mark.parametrize(
    ("rate", "fused", "expected"), [(1, 1, 81), (1, 32, 64), (1 / 1.9, 1, 42), (2.5, 4, 200)]
)
def test_the_number_of_updates(play, corridor, rate, fused, expected):
    config = {"updates_per_step": rate, "fused_updates": fused, "min_replay_size": 10}
    agent = make_agent("dqn", berus.make_environment_spec(corridor()), config)
    play(agent, corridor(), 30)  # Steps 10 to 90 earn updates.
    assert agent._learner.updates_done == expected


def test_updates_can_slow_down():
    config = DQN.Config(fused_updates=1, updates_per_step=0.5, min_replay_size=1)
    plan = dataclasses.replace(Replayed.transitions(DISCRETE, config), slowdown_steps=100)
    store, earned = ReplayBuffer(plan, 1, berus.replay.make_replay), []
    store.started_at = 0
    for steps in 300, 800, 9_900:
        while store.should_update(steps):
            store.calls += 1
        earned.append(store.calls)
    assert earned == [100, 200, 900]


def test_fused_batches_are_capped_in_bytes():
    spec = DISCRETE._replace(observations=specs.Array([100, 100], np.float32))
    assert make_agent("dqn", spec, {"replay_capacity": 100})._buffer.fused == 3


class Counting(agents.AgentDefinition):
    """Each objective has gradient 1, so its variable counts its steps, downwards."""

    Config = agents.ReplayConfig

    def __init__(self, spec, config):
        super().__init__(spec, config)
        self.fast, self.slow, self.seen = tf.Variable(0.0), tf.Variable(0.0), tf.Variable(0.0)
        self.draws = tf.Variable(tf.zeros(6))

    def objectives(self):
        def descend(name, variable, **options):
            def loss(batch, seed):
                return Loss(variable + 0.0, metrics={"size": tf.size(batch)})

            return Objective(name, loss, [variable], snt.optimizers.SGD(1.0), **options)

        return [
            descend("fast", self.fast),
            descend("slow", self.slow, period=3, max_gradient_norm=0.5),
        ]

    def updates(self):
        def draw(batch, seed):
            self.draws.assign(
                tf.concat([self.draws[1:], tf.random.stateless_uniform([1], seed)], 0)
            )

        return [Update(lambda *_: self.seen.assign(self.fast), period=4), Update(draw)]


def test_periods_order_clipping_and_seeds():
    definition = Counting(DISCRETE, None)
    progress = CompiledLearner(definition, SCALAR, 7).learn([np.zeros((6, 2), np.float32)])
    assert [v.numpy() for v in (definition.fast, definition.slow, definition.seen)] == [-6, -1, -4]
    assert progress.metrics == {"fast": -2.5, "slow": -0.25, "size": 2}
    assert len(set(definition.draws.numpy())) == 6


def test_prepare_makes_several_updates_of_one_batch():
    class Minibatches(Counting):
        def prepare(self, batch, seed):
            return tf.reshape(batch, [3, 4])

    definition = Minibatches(DISCRETE, None)
    progress = CompiledLearner(definition, SCALAR, 0).learn([np.zeros((2, 12), np.float32)])
    assert (definition.fast.numpy(), progress.metrics["size"]) == (-6, 4)


def test_gradients_are_computed_apart_from_being_applied():
    definition = Counting(DISCRETE, None)
    learner = CompiledLearner(definition, SCALAR, 0)
    gradients, _ = learner.gradients(learner.objectives[0], tf.zeros(2), None)
    assert (gradients[0].numpy(), definition.fast.numpy()) == (1, 0)
    learner.apply(learner.objectives[0], gradients)
    assert definition.fast.numpy() == -1


def test_a_non_finite_loss_stops_the_run(play, corridor):
    environment = corridor(prize=1e30)
    agent = make_agent("dqn", berus.make_environment_spec(environment), {"epsilon": 1})
    with pytest.raises(FloatingPointError, match=r"'loss' became (inf|nan) by update 64"):
        play(agent, environment, 100)


def test_state_starts_anew_in_each_episode_and_extras_hold_the_state_before(play, corridor):
    class Stateful(Counting):
        def initial_state(self, noise):
            return tf.constant([10.0])

        def act(self, observation, situation):
            return Decision(tf.zeros(1), situation.state + 1, {"state": situation.state})

        def experience(self):
            return agents.Replayed.transitions(self.spec, self.config, {"state": SCALAR})

    agent = make_agent(Stateful, berus.make_environment_spec(corridor()), {"min_replay_size": 9})
    play(agent, corridor(), 3)
    batch = agent._buffer.replay.sample(100).data
    np.testing.assert_array_equal(batch.extras["state"], 10 + batch.observation[:, :4].argmax(1))


def action_shares(q, config, *, steps=0, evaluation=False):
    class Fixed(DQN):
        def make_network(self):
            zeros, bias = snt.initializers.Zeros(), lambda *_: tf.constant(q, tf.float32)
            return snt.Linear(4, w_init=zeros, b_init=bias)

    definition = Fixed(DISCRETE, DQN.Config(**config))
    policy = definition.make_policy(PolicyContext(np.random.default_rng(0), 50, evaluation))
    assert policy.on_numpy
    actions = [policy.act(np.zeros((50, 5)), steps) for _ in range(200)]
    return np.bincount(np.ravel(actions), minlength=4) / 10_000


def test_epsilon_greedy_breaks_ties_evenly():
    shares = action_shares([1, 0, 1, 0], {"epsilon": 0.2})
    np.testing.assert_allclose(shares, [0.45, 0.05, 0.45, 0.05], atol=0.02)


@pytest.mark.parametrize(("steps", "epsilon"), [(0, 1), (50, 0.6), (900, 0.2)])
def test_the_epsilon_schedule(steps, epsilon):
    shares = action_shares([1, 0, 0, 0], {"epsilon": 0.2, "epsilon_decay_steps": 100}, steps=steps)
    assert shares[0] == pytest.approx(1 - 0.75 * epsilon, abs=0.02)


def test_an_evaluation_epsilon_of_zero_means_zero():
    assert action_shares([0, 0, 1, 0], {"epsilon": 1}, evaluation=True).tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (spec_with(specs.BoundedArray([1], np.float32, -1, 1)), "bounded continuous actions"),
        (spec_with({"a": specs.DiscreteArray(2), "b": SCALAR}), "nested actions"),
        (spec_with(specs.BoundedArray([2], int, 0, [40, 24])), "over 1,024 combinations"),
        (spec_with(specs.DiscreteArray(2), {"a": SCALAR}), "one number for the reward"),
    ],
)
def test_a_refused_spec_names_the_agents_that_take_it(spec, message):
    with pytest.raises(berus.UsageError, match=rf"dqn needs .*{message}.*take it: .*random"):
        make_agent("dqn", spec)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"epsilom": 0.1}, "Did you mean 'epsilon'"),
        ({"epsilon": 2}, "at most 1"),
        ({"batch_size": 1.5}, "whole number"),
        ({"learning_rate": 0}, "above 0"),
        ({"learning_rate": float("nan")}, "finite number"),
        ({"hidden_sizes": [8, 0]}, "at least 1"),
        ({"double": "yes"}, "true or false"),
        ({"replay_capacity": 10}, "at most replay_capacity"),
        (dataclasses.replace(DQN.Config(), target_period=0), "at least 1"),
    ],
)
def test_bad_options(config, message):
    with pytest.raises(berus.UsageError, match=message):
        make_agent("dqn", DISCRETE, config)


def test_a_wrong_observation_is_named():
    agent = make_agent("dqn", DISCRETE)
    with pytest.raises(ValueError, match=r"observation has shape \(1, 5\); expected \(5,\)"):
        agent.select_action(np.zeros((1, 5)))


def test_random_covers_any_spec_evenly():
    spec = {
        "button": specs.DiscreteArray(3),
        "stick": specs.BoundedArray([2], np.float32, [-1, 0], [1, np.inf]),
        "flags": specs.Array([2], bool),
    }
    agent = make_agent("random", spec_with(spec))
    agent.observe_first(dm_env.restart(0))
    actions = [agent.select_action(0) for _ in range(3000)]
    for action in actions[:300]:
        tree.map_structure(lambda leaf, value: leaf.validate(value), spec, action)
    counts = collections.Counter(int(action["button"]) for action in actions)
    assert all(900 < counts[button] < 1100 for button in range(3))
    assert np.std([action["stick"][0] for action in actions]) == pytest.approx(0.577, abs=0.02)


def test_everything_but_learning_does_without_tensorflow():
    program = """
import sys, berus
from berus import adders, agents, environments, loggers, replay, specs, testing, types, wrappers
environment = environments.load_bsuite("catch/0", seed=0)
agent = agents.make_agent("random", berus.make_environment_spec(environment))
berus.EnvironmentLoop(environment, agent, logger=loggers.NoOpLogger()).run(num_episodes=2)
print(sorted({"tensorflow", "sonnet", "reverb"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


@pytest.mark.parametrize("method", ["act", "loss"])
def test_a_python_branch_on_a_tensor_is_explained(method, corridor, play):
    def branching(self, first, second):
        return getattr(DQN, method)(self, first, second) if self.network.variables[0][0] else None

    DQN, spec = berus.agents.DQN, berus.make_environment_spec(corridor())
    kind = type("Branching", (DQN,), {method: branching})
    kind.make_network = lambda self: snt.Linear(2, b_init=snt.initializers.Ones())
    with pytest.raises(TypeError, match=r"cannot depend on a tensor\. Use tf\.where"):
        play(make_agent(kind, spec), corridor(), 100)


def test_a_single_name_of_variables_is_refused(corridor):
    agent = make_agent("ucb", berus.make_environment_spec(corridor()))
    with pytest.raises(berus.UsageError, match=r"a list of names, such as \['means'\]"):
        agent.get_variables("means")
