"""Each rule catches the fault that it is for, and only that."""

import copy
import itertools

import numpy as np
import pytest

import berus
from berus import specs
from berus.adders import Adder, EpisodeMapAdder, NStepTransitionAdder, SequenceAdder
from berus.testing import FakeActor, check_actor, check_adder

F32 = specs.Array((), np.float32)
SPEC = specs.EnvironmentSpec(
    specs.Array((2,), float), specs.BoundedArray((1,), float, 0, 1), F32, F32
)


class Pairs(Adder):
    """A correct adder that owes nothing to BaseAdder."""

    def __init__(self, client):
        self.written, self.previous = [], None

    def keep(self, observation):
        return observation.copy()

    def check(self, timestep):
        if timestep.first() or self.previous is None:
            raise ValueError("out of order")
        if np.isnan(timestep.reward) or timestep.observation.shape != (2,):
            raise ValueError("bad value")

    def add_first(self, timestep):
        if not timestep.first():
            raise ValueError("out of order")
        self.previous = self.keep(timestep.observation)

    def add(self, action, next_timestep, extras=()):
        self.check(next_timestep)
        self.written.append((self.previous, self.keep(next_timestep.observation)))
        self.previous = None if next_timestep.last() else self.written[-1][1]

    def reset(self):
        self.previous = None


class Unseeded(Pairs):
    noise = itertools.count()

    def keep(self, observation):
        return observation + next(self.noise)


class Borrows(Pairs):
    def keep(self, observation):
        return observation


class Joins(Pairs):
    def add_first(self, timestep):
        if self.previous is None or not timestep.first():
            super().add_first(timestep)


class Crashes(Pairs):
    def check(self, timestep):
        len(self.previous)
        super().check(timestep)


class TakesNaN(Pairs):
    def check(self, timestep):
        super().check(timestep._replace(reward=0))


class WritesBeforeChecking(Pairs):
    def check(self, timestep):
        if np.isnan(timestep.reward):
            self.previous = self.previous + 1
        super().check(timestep)


class Scales(Pairs):
    def keep(self, observation):
        observation /= 2
        return observation.copy()


def check_pairs(kind, **options):
    check_adder(kind, SPEC, read_items=lambda adder: adder.written, **options)


def test_a_correct_adder_of_any_make_passes():
    check_pairs(Pairs)


@pytest.mark.parametrize(
    ("kind", "rule", "message"),
    [
        (Borrows, "copies", r"items\[0\]\[0\] differs"),
        (Joins, "abandons", "by a second add_first"),
        (Crashes, "order", "add outside an episode raised TypeError"),
        (TakesNaN, "bad_values", "A NaN reward was accepted"),
        (WritesBeforeChecking, "bad_values", "differs"),
    ],
)
def test_a_faulty_adder_breaks_its_rule(kind, rule, message):
    with pytest.raises(AssertionError, match=f"(?s)The rule '{rule}' is broken.*{message}"):
        check_pairs(kind)
    check_pairs(kind, skip=[rule])


@pytest.mark.parametrize(
    ("kind", "message"),
    [(Unseeded, "'repeatable'"), (Scales, "add_first changed its argument. timestep.observation")],
)
def test_faults_that_spoil_every_run(kind, message):
    with pytest.raises(AssertionError, match=message):
        check_pairs(kind)


def test_a_seeded_filter_of_episodes_passes():
    def make_adder(client):
        rng = np.random.default_rng(0)
        inner = NStepTransitionAdder(client, 2, 1.0)
        return EpisodeMapAdder(inner, lambda episode: [episode] * rng.integers(3))

    check_adder(make_adder)


def test_an_adder_that_writes_nothing_does_not_pass():
    with pytest.raises(AssertionError, match="wrote no items"):
        check_adder(lambda client: SequenceAdder(client, 50, 1, end_of_episode_behavior="WRITE"))


def test_a_misspelt_rule():
    with pytest.raises(berus.UsageError, match="Did you mean 'copies'"):
        check_pairs(Pairs, skip=["copy"])


class Follower(berus.Actor):
    """A correct actor whose action depends on the observation before the current one."""

    def __init__(self, adder):
        self.adder = adder

    def keep(self, observation):
        return copy.copy(observation)

    def select_action(self, observation):
        previous, self.previous = self.previous, self.keep(observation)
        return 1 / (1 + previous[:1])

    def observe_first(self, timestep):
        self.previous = np.zeros(2)
        self.adder.add_first(timestep)

    def observe(self, action, next_timestep):
        self.adder.add(action, next_timestep)

    def update(self, wait=False):
        pass


class OutOfBounds(Follower):
    def select_action(self, observation):
        return super().select_action(observation) + 0.5


class ReusesItsArray(Follower):
    action = np.zeros(1)

    def select_action(self, observation):
        self.action[:] = super().select_action(observation)
        return self.action


class Remembers(Follower):
    def keep(self, observation):
        return observation


class ClipsRewards(Follower):
    def observe(self, action, next_timestep):
        super().observe(action, next_timestep._replace(reward=1.0))


def test_correct_actors_pass():
    check_actor(Follower, SPEC, with_adder=True)
    check_actor(lambda adder: FakeActor(SPEC, adder, F32), SPEC, with_adder=True)
    discrete = SPEC._replace(actions=specs.DiscreteArray(3))
    check_actor(lambda: berus.agents.make_agent("random", discrete), discrete)


@pytest.mark.parametrize(
    ("kind", "rule", "message"),
    [
        (OutOfBounds, "actions", r"actions\[0\] is \[1.5\]; expected values from 0.0 to 1.0"),
        (ReusesItsArray, "actions", r"actions\[0\] differs"),
        (Remembers, "copies", r"items\[1\].action differs"),
        (ClipsRewards, "feeds_adder", r"items\[0\].reward differs"),
    ],
)
def test_a_faulty_actor_breaks_its_rule(kind, rule, message):
    with pytest.raises(AssertionError, match=f"(?s)The rule '{rule}' is broken.*{message}"):
        check_actor(kind, SPEC, with_adder=True)
    check_actor(kind, SPEC, with_adder=True, skip=rule)


def test_an_unseeded_actor_is_told_so():
    seeds, spec = itertools.count(), SPEC
    with pytest.raises(AssertionError, match="Seed the actor"):
        check_actor(lambda: berus.agents.make_agent("random", spec, seed=next(seeds)), spec)
