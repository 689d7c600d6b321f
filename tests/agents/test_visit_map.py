import numpy as np
import pytest

from berus.agents.generalist.visit_map import END, VisitMap


def test_bonuses_are_the_roots_of_uncertainties():
    visits = VisitMap(2, capacity=10)
    first, second = visits.cell(70), visits.cell(71)
    assert visits.bonuses(first).tolist() == [0, 0]
    for cell, action, successor in [(second, 0, END), (second, 1, END), (first, 1, second)]:
        visits.record(cell, action, successor)
    for _ in range(4):
        visits.record(first, 0, END)
    assert visits.bonuses(first) == pytest.approx([0.5 - 1.99**0.5, 0], abs=1e-3)
    assert visits.cell(70) == first


def test_following_the_bonus_opens_a_lock_in_one_episode_for_each_tumbler():
    rng, visits = np.random.default_rng(0), VisitMap(2, capacity=100)
    combination, deepest = rng.integers(2, size=40), 0
    for _ in range(41):
        for depth, right in enumerate(combination):
            cell = visits.cell(depth)
            action = rng.choice(np.flatnonzero(visits.bonuses(cell) == 0))
            visits.record(cell, action, visits.cell(depth + 1) if action == right else END)
            if action != right:
                break
            deepest = max(deepest, depth + 1)
    assert deepest == 40


def test_an_illegal_action_is_no_lure():
    visits = VisitMap(2, capacity=10)
    start, narrow = visits.cell(0), visits.cell(1, legal=[True, False])
    for _ in range(100):
        for step in (start, 0, narrow), (narrow, 0, END), (start, 1, END):
            visits.record(*step)
    assert visits.bonuses(start) == pytest.approx([0, 0.1 - 0.0199**0.5], abs=1e-3)


def test_a_map_closes_at_one_observation_too_many():
    visits = VisitMap(2, capacity=3)
    assert [visits.cell(key) for key in (5, 6, 7, 5)] == [1, 2, 3, 1]
    assert not visits.closed
    assert visits.cell(8) == END
    restored = VisitMap(2, capacity=3)
    restored.restore(visits.save())
    assert restored.closed
