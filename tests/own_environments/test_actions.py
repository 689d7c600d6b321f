import functools

import dm_env
import gym_worlds
import numpy as np
import pytest
import tensorflow as tf
from gym_worlds import OneStep
from gymnasium import spaces

import berus
from berus import environments, networks, wrappers
from berus.agents import load_policy, make_agent
from berus.agents.runtime.registry import BUILT_IN
from berus.specs import BoundedArray

WORLDS = gym_worlds.__file__
ROLLOUTS = {"learn_at_episode_end": False}
POLICY_GRADIENT = (
    *("a2c", "actor_critic_rnn", "a3c", "impala", "ppo"),
    *("icm", "rnd", "unreal", "randal", "imagination"),
)
MIXED = spaces.Dict(
    gear=spaces.Discrete(3, start=1),
    rest=spaces.Tuple(
        [spaces.Box(10, 20, (1,)), spaces.MultiBinary(2), spaces.Box(-np.inf, np.inf)]
    ),
)


def mixed(seed):
    """Each of three parts pays up to 1."""

    def pay(cue, action):
        force, switches, _ = action["rest"]
        nearness = 1 - abs(force[0] - (13 + 4 * cue)) / 5
        return (action["gear"] == 2 + cue) + nearness + (switches.tolist() == [cue, 1])

    return OneStep(spaces.Discrete(2), int, actions=MIXED, pay=pay)


def test_ppo_learns_mixed_actions(train, mean_return, tmp_path):
    train("ppo", mixed, steps=4000, config=ROLLOUTS)
    policy = load_policy(tmp_path / "run")
    assert mean_return(policy, environments.load(mixed)) > 2.8
    assert policy._policy.on_numpy


@pytest.mark.long
@pytest.mark.parametrize("name", POLICY_GRADIENT)
def test_every_policy_gradient_agent_takes_mixed_actions(name, mean_return):
    environment = environments.load(mixed)
    config = {"warm_up_steps": 0} if name in ("rnd", "randal", "imagination") else {}
    with make_agent(name, berus.make_environment_spec(environment), config) as agent:
        before = agent.get_variables(["network"])[0]
        mean_return(agent, environment, 30)
        after = agent.get_variables(["network"])[0]
    assert any((old != new).any() for old, new in zip(before, after, strict=True))
    assert np.isfinite(list(agent.metrics.values())).all()


@pytest.mark.long
@pytest.mark.parametrize("name", ["bc", "iql"])
def test_offline_agents_learn_mixed_actions(name, mean_return):
    def episode(cue):
        rest = [[13.0 + 4 * cue]], [[cue, 1]], [[0.0]]
        actions = {"gear": [1 + cue], "rest": rest}  # A spec counts from 0.
        return {"observations": [cue, cue], "actions": actions, "rewards": [3], "terminations": [1]}

    environment = environments.load(mixed)
    data = berus.datasets.Dataset.from_arrays(map(episode, [0, 1] * 10))
    with make_agent(name, berus.make_environment_spec(environment), dataset=data) as agent:
        agent.learn(640)
        assert mean_return(agent.evaluation_actor(), environment) > 2.8


def test_the_generalist_and_the_policy_gradient_and_offline_agents_take_nests():
    names = {name for name, entry in BUILT_IN.items() if "nested" in entry.action_kinds}
    assert names == {*POLICY_GRADIENT, "generalist", "bc", "iql"}


@pytest.mark.parametrize(
    ("actions", "best"),
    [
        (spaces.MultiDiscrete([2, 3], start=[5, -1]), lambda cue: [6 - cue, cue]),
        (spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(1)]), lambda cue: [cue, 1]),
    ],
)
def test_dqn_learns_several_discrete_actions(actions, best, train, tmp_path):
    def factory(seed):
        pay = lambda cue, action: float(np.hstack(action).tolist() == best(cue))  # noqa: E731
        return OneStep(spaces.Discrete(2), int, actions=actions, pay=pay)

    train("dqn", factory, steps=1000, config={"epsilon": 0.5})
    policy = load_policy(tmp_path / "run")
    assert [np.hstack(policy(cue)).tolist() for cue in (0, 1)] == [best(0), best(1)]


def test_the_range_of_actions_without_bounds():
    low, high = [-np.inf, -1e10, 2, -np.inf, 0], [np.inf, 1e10, np.inf, -5, 4]
    box = networks.ActionBox(BoundedArray([5], np.float32, low, high))
    units = tf.constant([[-1.0], [0], [1]]) * tf.ones(5)
    far = np.sinh(3)
    expected = [[-far, -far, 2, -6 - far, 0], [0, 0, 3, -6, 2], [far, far, 3 + far, -5, 4]]
    np.testing.assert_allclose(box.action(units), expected, rtol=1e-6)
    some = tf.constant([[0.3, -0.9, 0.5, -0.5, 0.1]])
    np.testing.assert_allclose(box.unit(box.action(some)), some, rtol=1e-5)


@pytest.mark.parametrize(
    ("agent", "bound"),
    [
        ("ppo", np.inf),
        pytest.param("ppo", 1e10, marks=pytest.mark.long),
        pytest.param("sac", np.inf, marks=pytest.mark.long),
        pytest.param("sac", float(np.finfo(np.float32).max), marks=pytest.mark.long),
        pytest.param("ddpg", 1e10, marks=pytest.mark.long),
    ],
)
def test_unbounded_actions_are_learned(agent, bound, train):
    factory = functools.partial(gym_worlds.target, low=-bound, high=bound, goal=3)
    config = {**ROLLOUTS, "learning_rate": 3e-3} if agent == "ppo" else {}
    assert train(agent, factory, steps=4000, config=config)["best"]["mean_return"] > -0.3


@pytest.mark.long
def test_sac_trains_on_lqr(train):
    pytest.importorskip("dm_control")
    result = train("sac", "control:lqr/lqr_2_1?time_limit=3", steps=1500, eval_every=0)
    assert -500 < result["recent_return"] < 100


def test_other_action_bounds_are_refused(train, tmp_path):
    trained, narrow = f"{WORLDS}:target?low=10,high=20", f"{WORLDS}:target?low=-1,high=1"
    message = "action is from -1 to 1 there, but from 10 to 20 in training"
    with pytest.raises(berus.UsageError, match=message):
        train("random", trained, steps=5, eval_sets={"narrow": narrow})
    train("random", trained, steps=5)
    with pytest.raises(berus.UsageError, match=message):
        berus.evaluate(tmp_path / "run", environment=narrow)
    wider = f"{WORLDS}:target?low=0,high=20"
    assert berus.evaluate(tmp_path / "run", environment=wider)["max_return"] <= -9.5


def test_fewer_choices_are_refused(train):
    def dials(seed, counts):
        return OneStep(spaces.Discrete(2), int, actions=spaces.MultiDiscrete(counts))

    three, two = (functools.partial(dials, counts=[2, n]) for n in (3, 2))
    with pytest.raises(
        berus.UsageError, match=r"from 0 to 1 there, but whole and from 0 to \[1, 2\]"
    ):
        train("random", three, steps=5, eval_sets={"two": two})


class InAnArray(wrappers.EnvironmentWrapper):
    def __init__(self, seed, declared):
        super().__init__(environments.load("probe:value", seed))
        self._shape = (1,) if declared else ()

    def step(self, action):
        timestep = super().step(action)
        return (
            timestep if timestep.first() else timestep._replace(reward=np.array([timestep.reward]))
        )

    def reward_spec(self):
        return dm_env.specs.Array(self._shape, float)


@pytest.mark.filterwarnings("error::DeprecationWarning:berus")
@pytest.mark.parametrize(
    "factory",
    [
        lambda seed: OneStep(spaces.Discrete(2), int, pay=lambda cue, a: np.float32([a == cue])),
        functools.partial(InAnArray, declared=True),
        functools.partial(InAnArray, declared=False),
    ],
)
def test_a_reward_of_shape_one(factory, train):
    result = train("dqn", factory, steps=600)
    assert result["best"]["mean_return"] == 1
    assert 0.8 < result["recent_return"] <= 1
