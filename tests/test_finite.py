import numpy as np
import pytest

from berus.finite import are_plainly_nonnegative, is_finite


@pytest.mark.parametrize("dtype", ["<f2", "<f4", "<f8", ">f4", ">f8"])
@pytest.mark.parametrize("size", [1, 7, 600])
def test_arrays_of_any_float_with_one_extreme(dtype, size):
    largest = np.finfo(dtype).max
    for value in 0, -1, 1.9921875, largest, -largest, np.nan, -np.nan, np.inf, -np.inf:
        array = np.ones((2, size), dtype)
        array[1, -1] = value
        with np.errstate(over="ignore"):
            assert is_finite(array.T) == np.isfinite(value)
        assert not are_plainly_nonnegative(array) or 0 <= value < np.inf


def test_usual_priorities_are_plainly_nonnegative():
    assert are_plainly_nonnegative(np.array([0, 1e-300, 1, 1e300]))
