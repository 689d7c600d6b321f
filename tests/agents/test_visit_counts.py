import numpy as np
import pytest

from berus.agents.bsuite_specialist.visit_counts import TERMINAL, VisitCounts


def test_bonuses_are_the_roots_of_uncertainties():
    visits = VisitCounts(2, capacity=10)
    first, second = visits.state(70), visits.state(71)
    assert visits.bonuses(first).tolist() == [0, 0]
    for state, action, successor in [
        (second, 0, TERMINAL),
        (second, 1, TERMINAL),
        (first, 1, second),
    ]:
        visits.record(state, action, successor)
    for _ in range(4):
        visits.record(first, 0, TERMINAL)
    assert visits.bonuses(first) == pytest.approx([0.5 - 1.99**0.5, 0], abs=1e-3)
    assert visits.state(70) == first


def test_following_the_bonus_opens_a_lock_in_one_episode_for_each_tumbler():
    rng, visits = np.random.default_rng(0), VisitCounts(2, capacity=100)
    combination, deepest = rng.integers(2, size=40), 0
    for _ in range(41):
        for depth, right in enumerate(combination):
            state = visits.state(depth)
            action = rng.choice(np.flatnonzero(visits.bonuses(state) == 0))
            visits.record(state, action, visits.state(depth + 1) if action == right else TERMINAL)
            if action != right:
                break
            deepest = max(deepest, depth + 1)
    assert deepest == 40


def test_an_illegal_action_has_no_uncertainty():
    visits = VisitCounts(2, capacity=10)
    start, narrow = visits.state(0), visits.state(1, legal=[True, False])
    for _ in range(100):
        for step in (start, 0, narrow), (narrow, 0, TERMINAL), (start, 1, TERMINAL):
            visits.record(*step)
    assert visits.bonuses(start) == pytest.approx([0, 0.1 - 0.0199**0.5], abs=1e-3)


def test_the_counts_overflow_at_one_observation_too_many():
    visits = VisitCounts(2, capacity=3)
    assert [visits.state(key) for key in (5, 6, 7, 5)] == [1, 2, 3, 1]
    assert not visits.overflowed
    assert visits.state(8) == TERMINAL
    restored = VisitCounts(2, capacity=3)
    restored.restore(visits.save())
    assert restored.overflowed
