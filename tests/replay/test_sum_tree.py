import numpy as np
import pytest

from berus.replay.embedded.sum_tree import SumTree


def test_each_leaf_has_its_share_of_the_fractions():
    tree = SumTree(6, exponent=2)
    tree.assign(np.array([5, 1, 2, 2]), np.array([2.0, 2.0, 9.0, 8**0.5]))
    fractions = np.array([0, 0.24, 0.26, 0.74, 0.76, 1 - 2**-53])
    assert tree.find(fractions).tolist() == [1, 1, 2, 2, 5, 5]
    assert fractions == pytest.approx([0.25, 0.25, 0.5, 0.5, 0.25, 0.25])
    assert tree.total == pytest.approx(16)


@pytest.mark.parametrize("size", [1, 2, 7, 8, 1000])
def test_it_agrees_with_a_running_sum_after_any_changes(size):
    rng, tree, priorities = np.random.default_rng(size), SumTree(size, 0.6), np.zeros(size)
    for _ in range(30):
        leaves = rng.integers(size, size=rng.integers(20))
        priorities[leaves] = new = rng.integers(3, size=len(leaves)) * 10 ** rng.uniform(-9, 9)
        tree.assign(leaves, new)
        sums = np.cumsum(priorities**0.6)
        assert tree.total == pytest.approx(sums[-1], rel=1e-12, abs=0)
        if tree.total:
            fractions = rng.random(50)
            expected = sums.searchsorted(fractions * sums[-1], "right")
            assert tree.find(fractions).tolist() == expected.tolist()
            assert priorities[tree.find(np.array([0.0, 1.0]))].all()
