"""`check_agent` passes a sound agent, and each of its rules can fail."""

import random

import numpy as np
import pytest
from linear_agent import Greedy, Linear, Regression, Walk

from berus.testing import check_agent


def test_sound_agents_pass():
    assert check_agent(Linear, "gym:CartPole-v1", {"n_step": 3}, steps=60) is None
    assert check_agent("ucb", "probe:value", steps=20, skip=["greedy", "seeded"]) is None


class Unseeded(Greedy):
    def act(self, observation, situation):
        return np.random.default_rng().integers(2, size=1)


class Constant(Greedy):
    def act(self, observation, situation):
        return [1]


class Forgetful(Regression):
    def save(self):
        return self.weights

    def restore(self, state):
        self.weights = state


class HalfRestored(Regression):
    def restore(self, state):
        self.weights = state["weights"]


class Sharing(Greedy):
    """All the actors of a builder count their calls together."""

    def act(self, observation, situation):
        self.calls.append(None)
        return [len(self.calls) // 7 % 2]


class Shared(Linear):
    def make_actor(self):
        actor = Sharing(0)
        actor.calls = vars(self).setdefault("calls", [])
        return actor


class Exploring(Greedy):
    def act(self, observation, situation):
        return [int(random.random() < 0.5)]


class ExploringOnItsOwn(Greedy):
    def __init__(self, epsilon):
        self.rng = np.random.default_rng(random.getrandbits(32))

    def act(self, observation, situation):
        return self.rng.integers(2, size=1)

    def save(self):
        return self.rng

    def restore(self, state):
        self.rng = state


class Peeking(Linear):
    """Its actor looks at the learner, which a loaded policy does not have in a trained state."""

    def make_actor(self):
        actor = Greedy(0.5)
        actor.set_variables = lambda _: setattr(actor, "matrix", self.learner.weights.matrix)
        return actor


def variant(**parts):
    return type("Broken", (Linear,), parts)


@pytest.mark.parametrize(
    ("kind", "skip", "message"),
    [
        (variant(Actor=Unseeded), (), "'repeatable' is broken.*\nA second run took the action"),
        (variant(Actor=Constant), (), "'seeded' is broken"),
        (variant(Learner=Forgetful), (), "'resumes' is broken"),
        (variant(Learner=HalfRestored), (), r"'resumes' is broken.*\n.*\['updates'\]"),
        (Shared, ("seeded", "resumes"), "'evaluation' is broken"),
        (variant(Actor=Exploring), (), "'greedy' is broken"),
        (variant(Actor=ExploringOnItsOwn), (), "'greedy' is broken"),
        (Peeking, (), "'saved_policy' is broken"),
    ],
    ids=range(8),
)
def test_a_broken_rule_is_named(kind, skip, message):
    with pytest.raises(AssertionError, match=message):
        check_agent(kind, Walk, steps=60, skip=skip)


class Dice:
    def __init__(self, spec, seed):
        self.observe_first = self.observe = self.update = self.restore = lambda *_: None

    def select_action(self, observation):
        return np.int32(random.random() < 0.5)

    def save(self):
        return {}


def test_a_factorys_actor_keeps_all_rules_but_that_it_explores():
    check_agent(Dice, Walk, steps=30, skip=["greedy"])
    with pytest.raises(AssertionError, match="'greedy' is broken"):
        check_agent(Dice, Walk, steps=30)
