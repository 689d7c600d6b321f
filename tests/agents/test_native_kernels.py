"""NumPy code on tracers against the same code on arrays, with registers of both widths."""

import numpy as np
import pytest

from berus.agents.runtime.native import calls
from berus.agents.runtime.native.program import Machine, Program
from berus.agents.runtime.native.tape import Tape
from berus.agents.runtime.native.tracer import Tracer, lift
from berus.agents.runtime.numpy_ops import Rejected


@pytest.fixture(params=[8, 16])
def lanes(request, monkeypatch):
    """LLVM splits a vector that is too wide for this CPU."""
    monkeypatch.setattr(calls, "LANES", request.param)


def natively(function, *arrays):
    tape = Tape(2**28, 2**28)
    inputs = [tape.new(x.shape, x.dtype) for x in arrays]
    outputs = [lift(tape, x).view for x in function(*(Tracer(tape, x) for x in inputs))]
    machine = Machine(Program(tape, inputs, outputs), is_brief=True)
    for array, value in zip(machine.inputs, arrays, strict=True):
        array[...] = value
    machine.run()
    first = [x.copy() for x in machine.outputs]
    machine.run()  # On what the first run left in the arena.
    np.testing.assert_equal(machine.outputs, first)
    return first


def assert_as_on_arrays(function, *arrays):
    for ours, theirs in zip(natively(function, *arrays), function(*arrays), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def whole_numbers(rng, *shape, dtype=np.float32):
    """Their sums and products are exact in any order."""
    return rng.integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize(
    ("function", "low", "high", "most"),
    [
        (np.exp, -87, 88.7, 2),
        (np.expm1, -20, 20, 8),
        (np.log, 1e-37, 3e38, 3),
        (np.log1p, -0.999, 1e30, 4),
        (np.tanh, -20, 20, 4),
        (np.sin, -1e6, 1e6, 3),
        (np.cos, -1e6, 1e6, 3),
    ],
)
def test_series_are_right_to_a_few_units_in_the_last_place(function, low, high, most):
    rng = np.random.default_rng(0)
    sizes = np.exp(rng.uniform(-80, 88, 10**5)) * rng.choice([-1, 1], 10**5)
    x = np.float32([*sizes, *rng.uniform(low, high, 10**4), *rng.normal(0, 2, 10**5)])
    x = x[(low < x) & (x < high)]
    [ours], exact = natively(lambda x: [function(x)], x), function(np.float64(x))
    # Near a zero of a wave, the error is that of the angle in double precision.
    slack = 1e-15 * np.abs(x) if function in (np.sin, np.cos) else 0
    assert (np.abs(ours - exact) <= most * np.spacing(np.abs(np.float32(exact))) + slack).all()


def test_series_at_the_ends_of_their_ranges():
    x = np.float32([np.nan, np.inf, -np.inf, 0, 200, -200])
    functions = np.exp, np.expm1, np.log, np.log1p, np.tanh, np.sin, lambda x: np.logaddexp(x, 0)
    for function, ours in zip(
        functions, natively(lambda x: [f(x) for f in functions], x), strict=True
    ):
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(ours, function(x), 1e-6)


def test_the_caller_keeps_its_subnormal_numbers():
    [ours] = natively(lambda x: [x / 4], x := np.float32([2e-38]))
    assert ours < 1e-38
    assert x / 4 > 0


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32])
def test_division_rounds_down(dtype):
    a, b = np.array([[7, -7, 7, -7, 6, 0, -(2**31)], [2, 2, -2, -2, -3, 5, -1]], dtype)
    with np.errstate(over="ignore"):
        assert_as_on_arrays(lambda a, b: [a // b, a % b], a, b)


def test_a_whole_number_over_zero_fails_the_run_and_not_the_process():
    with pytest.raises(Rejected):
        natively(lambda a, b: [a // b], np.int32([1, 2]), np.int32([1, 0]))


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.long)])
def test_products_of_any_shape_and_layout(lanes, dtype):
    rng = np.random.default_rng(0)
    for _ in range(40):
        rows, inner, columns = rng.choice([1, 2, 3, 7, 8, 13, 32, 50, 67], 3)
        stacks = [(), (), (1,), (3,), (2, 1)]
        swaps, pair = rng.random(2) < 0.5, []
        for swap, sides in zip(swaps, ((rows, inner), (inner, columns)), strict=True):
            stack = stacks[rng.integers(len(stacks))]
            pair.append(whole_numbers(rng, *stack, *sides[:: -1 if swap else 1], dtype=dtype))

        def product(*pair, swaps=swaps):
            a, b = (x.swapaxes(-1, -2) if swap else x for x, swap in zip(pair, swaps, strict=True))
            return [a @ b]

        assert_as_on_arrays(product, *pair)


STEPS = [
    lambda x, y: x + y,
    lambda x, y: np.maximum(np.minimum(x * y, 9), -9),
    lambda x, y: np.where(x > y, x, -y),
    lambda x, y: x - y.max(0),
    lambda x, y: np.sign(x.sum(-1, keepdims=True)) * y,
    lambda x, y: np.sign(x.sum((0, 2), keepdims=True)) + y,
    lambda x, y: x - np.sign(y.sum(None)),
    lambda x, y: x[::-1] + y[:, :1],
    lambda x, y: x[..., ::-1] - y[..., -1:],
    lambda x, y: x.swapaxes(1, 2).reshape(y.shape),
    lambda x, y: np.transpose(x, (2, 0, 1)).reshape(y.shape),
    lambda x, y: (x.reshape(-1, x.shape[-1]) + y[0, 0]).reshape(y.shape),
    lambda x, y: np.concatenate([x[..., 1:], y[..., :1]], -1),
    lambda x, y: np.concatenate([x[:1], y[1:]]),
    lambda x, y: np.sign(x.cumsum(1, x.dtype)),
    lambda x, y: x + np.argmax(y, 1).astype(x.dtype)[:, None],
]


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(x, marks=pytest.mark.long) for x in range(1, 8))]
)
def test_random_programs(lanes, seed):
    rng = np.random.default_rng(seed)
    for shape in (2, 3, 1), (3, 9, 41), (2, 17, 131), (40, 11, 3):
        plan = [
            (rng.integers(len(STEPS)), *rng.integers(max(n - 3, 0), n, 2)) for n in range(2, 26)
        ]

        def program(*values, plan=plan):
            values = list(values)
            for step, i, j in plan:
                values.append(STEPS[step](values[i], values[j]))
            return values[5::5]

        assert_as_on_arrays(program, whole_numbers(rng, *shape), whole_numbers(rng, *shape))
