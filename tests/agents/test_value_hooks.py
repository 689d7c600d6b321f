"""A subclass of a value-based or continuous-control agent changes it through its public hooks."""

import dataclasses

import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf

import berus
from berus import agents, networks
from berus.agents.pwil import PWILMixin
from berus.agents.sarsa_lambda import LinearPolicy


def spec_of(name):
    return berus.make_environment_spec(berus.environments.load(name))


@pytest.mark.parametrize(
    ("base", "task", "hooks"),
    [
        (agents.DQN, "probe:value", ["loss", "update_target"]),
        (agents.BootDQN, "probe:value", ["loss", "update_target"]),
        (agents.NStepQ, "probe:value", ["loss", "update_target"]),
        (
            agents.BayesianDQN,
            "probe:value",
            ["loss", "update_target", "sample_weights", "update_posterior"],
        ),
        (
            agents.Empowerment,
            "probe:value",
            ["model_loss", "statistics_loss", "loss", "update_target"],
        ),
        (agents.DDPG, "probe:continuous", ["critic_loss", "policy_loss", "update_target"]),
        (
            agents.SAC,
            "probe:continuous",
            ["critic_loss", "temperature_loss", "policy_loss", "update_target"],
        ),
    ],
)
def test_the_learner_is_given_the_overridden_losses_and_updates(base, task, hooks):
    called = []
    overrides = {name: lambda self, batch, seed, name=name: called.append(name) for name in hooks}
    definition = type("Mine", (base,), overrides)(spec_of(task), base.Config())
    for objective in definition.objectives():
        objective.loss(None, None)
    for update in definition.updates():
        update.apply(None, None)
    assert called == hooks


def test_a_subclass_of_dqn_explores_by_an_option_of_its_own(corridor):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class MyConfig(agents.DQNConfig):
        rate: float = 0.0

    class Mine(agents.DQN):
        Config = MyConfig

        def make_network(self):
            return snt.Linear(2)

        def exploration_rate(self, situation):
            return self.config.rate

    def actions(rate):
        definition = Mine(berus.make_environment_spec(corridor()), MyConfig(rate=rate))
        definition.network.b.assign([0, 1])
        noise = agents.exploration.SeededNoise(tf.zeros(2, tf.int64))
        situation = agents.Situation((), 0.0, noise, evaluation=False)
        return {int(definition.act(tf.zeros([1, 5]), situation).action[0]) for _ in range(100)}

    assert actions(rate=0.0) == {1}
    assert actions(rate=1.0) == {0, 1}


@pytest.mark.parametrize(
    ("base", "config", "outputs", "counts"),
    [
        (agents.DDPG, {}, [1, 1], [1, 1]),
        (agents.SAC, {}, [2], [2, 2]),
        (agents.SAC, {"value_network": True}, [2, 1, 1], [2]),
    ],
)
def test_every_continuous_control_network_comes_from_a_hook(base, config, outputs, counts):
    asked = {"outputs": [], "counts": []}

    class Mine(base):
        def make_network(self, outputs):
            asked["outputs"].append(outputs)
            return snt.Linear(outputs)

        def make_critics(self, count):
            asked["counts"].append(count)
            return networks.Critics(self.spec.observations, count, [])

    Mine(spec_of("probe:continuous"), base.Config(**config))
    assert asked == {"outputs": outputs, "counts": counts}


def test_imitation_is_refused_for_an_agent_without_replay():
    class Mine(PWILMixin, agents.NStepQ):
        pass

    with pytest.raises(TypeError, match="a base of Mine that uses Replayed"):
        Mine(spec_of("probe:value"), Mine.Config()).experience()


def test_a_subclass_of_the_linear_policy_loads_as_itself():
    class Mine(LinearPolicy):
        pass

    rng = np.random.default_rng(0)
    definition = agents.SarsaLambda(
        spec_of("probe:value"), agents.SarsaLambdaConfig(low=(0,), high=(1,))
    )
    learning = definition.make_policy(agents.PolicyContext(rng))
    assert type(learning.clone(rng)) is LinearPolicy
    assert type(Mine.load(learning.export(), rng)) is Mine
