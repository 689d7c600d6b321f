"""Adders of users, and the contract that they share with the built-in ones."""

from typing import Any, NamedTuple

import numpy as np
import pytest

from berus import adders, specs
from berus.testing import assert_items_equal, check_adder, make_episode

F32 = specs.Array((), np.float32)
SPEC = specs.EnvironmentSpec(
    {"camera": specs.Array((2, 2), np.uint8), "joints": (F32, specs.Array((3,), float))},
    specs.BoundedArray((2,), np.float32, -1, 1),
    {"speed": F32, "cost": specs.Array((2,), np.float32)},
    F32,
)
EXTRAS = {"state": specs.Array((2,), np.float32)}


class Frames(NamedTuple):
    history: Any
    action: Any
    outcome: Any
    count: Any


class FramesAdder(adders.BaseAdder):
    def __init__(self, client):
        super().__init__(client, history_length=3)

    def items(self, window):
        history = adders.Stack(step.observation for step in window.steps[-2:])
        outcome = {"next": window.next_observation, "last": window.last}
        yield Frames(history, window.steps[-1].action, outcome, window.count)


def test_an_item_of_references_stacks_and_computed_values(queue):
    client, read = queue()
    make_episode(3).feed(FramesAdder(client))
    expected = [
        Frames([1.0], 101, {"next": 2.0, "last": np.False_}, np.int64(1)),
        Frames([1.0, 2.0], 102, {"next": 3.0, "last": np.False_}, np.int64(2)),
        Frames([2.0, 3.0], 103, {"next": 4.0, "last": np.True_}, np.int64(3)),
    ]
    assert_items_equal(read(), expected)


@pytest.mark.parametrize("shape", [lambda total: (total,), lambda total: {"total": total}])
def test_a_computed_array_is_copied(queue, shape):
    class Totals(adders.BaseAdder):
        total = np.zeros(1)

        def items(self, window):
            self.total += window.steps[-1].reward.value
            return [shape(self.total)]

    client, read = queue()
    make_episode(2).feed(Totals(client, 1))
    assert_items_equal(read(), [shape([10.0]), shape([30.0])])


def test_an_item_that_does_not_fit_the_one_before_is_refused(queue):
    class Growing(adders.BaseAdder):
        def items(self, window):
            return [{"ones": np.ones(window.count)}]

    client, read = queue()
    adder = Growing(client, 1)
    with pytest.raises(ValueError, match=r"item\['ones'\] has shape \(2,\); expected \(1,\)"):
        make_episode(2).feed(adder)
    adder.reset()
    make_episode(1).feed(adder)
    assert len(read()) == 2


def n_step(client, **options):
    return adders.NStepTransitionAdder(client, 3, 0.5, **options)


def sequence(end):
    return lambda client: adders.SequenceAdder(client, 4, 3, end_of_episode_behavior=end, mask=True)


BUILT_IN = {
    "n-step": n_step,
    "one per action": lambda client: n_step(client, short_items_at_start=False),
    "Monte Carlo": lambda client: adders.MonteCarloAdder(client, 0.5),
    **{end.name: sequence(end) for end in adders.EndBehavior},
    "episode": lambda client: adders.EpisodeAdder(client, 8),
    "padded episode": lambda client: adders.EpisodeAdder(client, 8, padding_fn=np.ones),
    "fork": lambda client: adders.ForkingAdder([n_step(client), n_step(adders.ItemList())]),
    "no extras": lambda client: adders.IgnoreExtrasAdder(n_step(client)),
    "reward map": lambda client: adders.RewardMapAdder(
        n_step(client), lambda t, a, n: n.reward["speed"] + t.observation["joints"][0]
    ),
    "episode map": lambda client: adders.EpisodeMapAdder(
        n_step(client), lambda episode: [episode] * (len(episode.steps) % 3)
    ),
    "own": FramesAdder,
}


@pytest.mark.parametrize("name", BUILT_IN)
def test_contract(name):
    check_adder(BUILT_IN[name], SPEC, EXTRAS)


@pytest.mark.parametrize("name", ["n-step", "CONTINUE", "own"])
def test_contract_on_reverb(name):
    pytest.importorskip("reverb")
    check_adder(BUILT_IN[name], SPEC, EXTRAS, episode_lengths=(3, 1), backend="reverb")


@pytest.mark.parametrize(
    "make_adder",
    [
        lambda client: n_step(client, use_next_extras=True),
        lambda client: adders.SequenceAdder(client, 3, 2, use_next_extras=True),
        lambda client: adders.EpisodeAdder(client, 8, use_next_extras=True),
    ],
)
def test_contract_with_next_extras(make_adder):
    check_adder(make_adder, SPEC, EXTRAS, use_next_extras=True)
