"""Tests written the way Acme's adder tests are."""

import dm_env
import numpy as np
import pytest
import tree
from absl.testing import parameterized

from berus import adders, types
from berus import testing as test_utils

FIRST = dm_env.restart(5)
STEPS = [
    (1, dm_env.transition(reward=4.0, observation=6, discount=0.5), {"noise": 0.25}),
    (2, dm_env.termination(reward=8.0, observation=7), {"noise": 0.75}),
]
TRANSITIONS = [
    types.Transition(5, 1, 4, 0.5, 6, {"noise": 0.25}),
    types.Transition(5, 1, 6, 0, 7, {"noise": 0.25}),
    types.Transition(6, 2, 8, 0, 7, {"noise": 0.75}),
]
SIGNATURE = adders.NStepTransitionAdder.item_spec(*test_utils.get_specs(STEPS[0]))


class EmbeddedTest(test_utils.AdderTestMixin, parameterized.TestCase):
    def run_n_step(self, expected=TRANSITIONS, signature=SIGNATURE, **options):
        adder = adders.NStepTransitionAdder(self.client, 2, 0.5)
        self.run_test_adder(adder, FIRST, STEPS, expected, signature, False, False, **options)

    @parameterized.named_parameters(
        ("Scalars", 4.0, 0.5, 5.0, 0.125),
        ("NestedReward", (4.0, 8.0), 0.5, (5.0, 10.0), (0.125, 0.125)),
        ("ArrayReward", np.array([4.0, 8.0]), 0.5, np.array([5.0, 10.0]), np.full(2, 0.125)),
        ("NestedDiscount", 4.0, {"x": 0.5, "y": 1.0}, {"x": 5, "y": 6}, {"x": 0.125, "y": 0.5}),
        ("ArrayDiscount", 4.0, np.array([0.5, 1]), np.array([5, 6]), np.array([0.125, 0.5])),
        (
            "NestedAndBroadcast",
            {"x": np.array([[4.0, 8.0]])},
            np.array([[0.5], [1.0]]),
            {"x": np.array([[5, 10], [6, 12]])},
            {"x": np.array([[0.125], [0.5]])},
        ),
    )
    def test_structured_outcomes(self, reward, discount, total, product):
        adder = adders.NStepTransitionAdder(self.client, 2, 0.5)
        steps = [
            (0, dm_env.transition(reward, 6, discount)),
            (0, dm_env.truncation(reward, 7, discount)),
        ]
        self.run_test_adder(
            adder=adder,
            first=FIRST,
            steps=steps,
            expected_items=[(5, 6), (5, 7), (6, 7)],
            stack_sequence_fields=False,
            signature=adder.signature(*test_utils.get_specs(steps[0])),
            item_transform=lambda leaves: (leaves[0], leaves[-1]),
        )
        adders.Episode(FIRST, steps).feed(adder)
        item = self.items()[1]
        tree.map_structure(
            np.testing.assert_allclose, (total, product), (item.reward, item.discount)
        )

    def test_transitions_with_extras_twice(self):
        self.run_n_step(TRANSITIONS * 2, repeat_episode_times=2)

    def test_one_number_stands_for_an_array_on_either_side(self):
        def run(reward, expected):
            steps = [(0, dm_env.transition(reward, 6, 0.5))]
            adder = adders.NStepTransitionAdder(self.client, 1, 1.0)
            signature = adder.item_spec(*test_utils.get_specs(steps[0]))
            items = [types.Transition(5, 0, *expected, 6)]
            self.run_test_adder(adder, FIRST, steps, items, signature, stack_sequence_fields=False)

        run(np.full(2, 4.0), (4, np.full(2, 0.5)))
        with pytest.raises(AssertionError, match=r"discount differs first at \[1\]"):
            run(np.full(2, 4.0), (4, np.array([0.5, 1])))
        with pytest.raises(AssertionError, match=r"reward has shape \(2,\); expected \(1,\)"):
            run(np.full(2, 4.0), (np.full(1, 4), 0.5))

    def test_sequences_that_continue(self):
        end = adders.EndBehavior.CONTINUE
        adder = adders.SequenceAdder(self.client, 2, 2, end_of_episode_behavior=end)
        first, steps = test_utils.make_trajectory([5, 6, 7])
        a, b, c = test_utils.make_sequence([5, 6, 7])
        self.run_test_adder(
            adder=adder,
            first=first,
            steps=steps,
            expected_items=[[a, b], [c, a], [b, c]],
            repeat_episode_times=2,
            end_behavior=end,
            signature=adder.signature(*test_utils.get_specs(steps[0]), sequence_length=2),
        )

    @parameterized.parameters(
        (True, True, adders.EndBehavior.ZERO_PAD),
        (False, None, adders.EndBehavior.TRUNCATE),
        (None, False, adders.EndBehavior.CONTINUE),
        (True, False, adders.EndBehavior.CONTINUE),
    )
    def test_the_older_flags(self, pad, split, expected):
        adder = adders.SequenceAdder(
            self.client, 4, 2, pad_end_of_episode=pad, break_end_of_episode=split
        )
        assert adder._end_of_episode_behavior is expected

    def test_an_episode_padded_with_something_else(self):
        adder = adders.EpisodeAdder(self.client, 5, padding_fn=lambda s, d: np.zeros(s, d) - 3)
        first, steps = test_utils.make_trajectory(range(4))
        expected = [*test_utils.make_sequence(range(4)), (-3, -3, -3.0, -3.0, False, ())]
        signature = adder.signature(*test_utils.get_specs(steps[0]))
        self.run_test_adder(adder, first, steps, [expected], signature)

    def test_integer_rewards(self):
        adder, steps = adders.EpisodeAdder(self.client, 2), [(0, dm_env.termination(3, 6))]
        rows = [(5, 0, 3, 0, True, ()), (6, 0, 0, 0, False, ())]
        signature = adder.item_spec(*test_utils.get_specs(steps[0]))
        self.run_test_adder(adder, FIRST, steps, [rows], signature)

    def test_items_are_counted_and_then_taken(self):
        adders.Episode(FIRST, STEPS).feed(adders.NStepTransitionAdder(self.client, 1, 1.0))
        assert self.num_items() == 2
        assert self.items() == [[5, 1, 4, 0.5, 6, 0.25], [6, 2, 8, 0, 7, 0.75]]
        assert self.num_items() == 0

    @parameterized.parameters(
        (TRANSITIONS[:2], "Got 3 items; expected 2"),
        ([TRANSITIONS[0]._replace(reward=4.001), *TRANSITIONS[1:]], r"items\[0\].reward differs"),
        ([item._replace(extras=()) for item in TRANSITIONS], "extras is a dict"),
    )
    def test_wrong_items_fail(self, expected, message):
        with pytest.raises(AssertionError, match=message):
            self.run_n_step(expected)

    @parameterized.parameters(
        ({"action": np.int32(0)}, r"action is int64 of shape \(\); the signature says int32"),
        ({"reward": np.zeros(1)}, r"the signature says float64 of shape \(1,\)"),
        ({"extras": ()}, "has 6 leaves; the signature has 5"),
    )
    def test_a_wrong_signature_fails(self, change, message):
        with pytest.raises(AssertionError, match=message):
            self.run_n_step(signature=SIGNATURE._replace(**change))


class ReverbTest(EmbeddedTest):
    backend = "reverb"
