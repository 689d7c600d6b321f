"""NumPy's elementwise functions on the lanes of a register.

LLVM would call the C library once for each lane of `exp` and its kin. In float32 they are series
here, which are right to a few units in the last place, and take subnormal numbers for 0.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from berus.assembly import BOOL, Dtype, Vector

_INT, _SINGLE, _DOUBLE = map(np.dtype, (np.int32, np.float32, np.float64))
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
_LOG_2_HEAD = 0.693359375
"""Its first bits, whose product with any exponent is exact."""
_INTRINSICS = {"absolute": "fabs", "power": "pow"} | {
    name: name for name in ("cos", "exp", "floor", "log", "rint", "sin", "sqrt", "tanh")
}


def apply(name: str, operands: Sequence[Vector], dtype: Dtype) -> Vector:
    """`name` is a ufunc's, "cast", "philox", or "where" with the condition last."""
    x, *others = operands
    if name == "cast":
        return x.cast(dtype)
    if name == "where":
        return x.where(others[1], others[0])
    if name == "philox":
        return _philox(*operands)
    if name in ("maximum", "minimum"):
        extreme = x.where(x > others[0] if name == "maximum" else x < others[0], others[0])
        return x.where(x.apply("not_equal", x), extreme) if dtype.kind == "f" else extreme
    if name in _SERIES and dtype == _SINGLE:
        return _SERIES[name](x)
    if name in _INTRINSICS and dtype.kind == "f":
        return x.call(_INTRINSICS[name], *others)
    if name in ("divide", "fmod") and dtype.kind != "f":
        return _divided(name, x, *others)
    if name.startswith("logical") and x.dtype == BOOL:
        name = name.replace("logical", "bitwise")
    return x.apply(name, *(others or [x]))


def is_scalar(name: str, dtype: Dtype) -> bool:
    """Whether each lane costs a call or a slow instruction of its own."""
    if name in _SERIES:
        return bool(dtype != _SINGLE)
    return name in ("fmod", "power") or (name == "divide" and dtype.kind != "f")


def _divided(name: str, x: Vector, divisor: Vector) -> Vector:
    """A CPU ends the process on a division by 0, and on that of the least integer by -1."""
    x.function.require(divisor.cast(BOOL).first())
    if x.dtype.kind != "i":
        return x.apply(name, divisor)
    is_usual = divisor.apply("not_equal", -1)
    by_minus_one = x.like(0) if name == "fmod" else x.like(0) - x
    return x.apply(name, divisor.where(is_usual, 1)).where(is_usual, by_minus_one)


def _philox(key: Vector, low: Vector, high: Vector, gives_high: Vector) -> Vector:
    """One half of Philox 4x32-10 of a counter. Each uint64 is two words."""
    word = np.dtype(np.uint32)
    k0, k1, a, b, c, d = (y.cast(word) for x in (key, low, high) for y in (x, x >> 32))
    for _ in range(10):
        p, q = a.cast(key.dtype) * 0xD2511F53, c.cast(key.dtype) * 0xCD9E8D57
        a, c = (q >> 32).cast(word) ^ b ^ k0, (p >> 32).cast(word) ^ d ^ k1
        b, d, k0, k1 = q.cast(word), p.cast(word), k0 + 0x9E3779B9, k1 + 0xBB67AE85
    first, second = (x.where(gives_high, y).cast(key.dtype) for x, y in ((c, a), (d, b)))
    return first ^ (second << 32)


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """The constant term is first."""
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.call("fmuladd", x, coefficient)
    return total


def _clipped(x: Vector, low: float, high: float) -> Vector:
    """A NaN stays."""
    return x.like(low).where(x < low, x.like(high).where(x > high, x))


def _octaves(x: Vector) -> tuple[Vector, Vector]:
    """`n` and `q` such that `exp(x) = 2**n * (1 + q)`, and `q` is small."""
    shift = x.like(1.5 * 2**_MANTISSA_BITS)  # Adding it leaves a whole number in the last bits.
    shifted = x.call("fmuladd", 1 / math.log(2), shift)
    n = shifted - shift
    rest = n.call("fmuladd", _LOG_2_HEAD - math.log(2), n.call("fmuladd", -_LOG_2_HEAD, x))
    q = rest * _polynomial(rest, [1 / math.factorial(k) for k in range(1, 8)])
    return shifted.view(_INT) - shift.view(_INT), q


def _two_to_the(n: Vector) -> Vector:
    return ((n + _EXPONENT_BIAS) << _MANTISSA_BITS).view(_SINGLE)


def _exp(x: Vector) -> Vector:
    n, q = _octaves(_clipped(x, -105, 89))
    half = n >> 1  # 2**n itself may be out of range.
    return (q + 1) * _two_to_the(half) * _two_to_the(n - half)


def _tanh(x: Vector) -> Vector:
    n, q = _octaves(_clipped(x, -10, 10) * 2)
    scale = _two_to_the(n)
    expm1 = scale.call("fmuladd", q, scale - 1)
    return expm1 / (expm1 + 2)


def _log(x: Vector) -> Vector:
    """`x = 2**n * m` with `m` near 1, and `log(m) = 2 * atanh((m - 1) / (m + 1))`."""
    n = (x.view(_INT) - x.like(math.sqrt(0.5)).view(_INT)) >> _MANTISSA_BITS
    m = (x.view(_INT) - (n << _MANTISSA_BITS)).view(_SINGLE)
    s = (m - 1) / (m + 1)
    log = s * _polynomial(s * s, [2 / k for k in range(1, 10, 2)])
    log = n.cast(_SINGLE).call("fmuladd", math.log(2), log).where(x < math.inf, x)
    special = x.like(math.nan).where(x < 0, -math.inf)
    return special.where(x < np.finfo(np.float32).tiny, log)


def _sine(x: Vector, phase: float) -> Vector:
    """`phase` is in turns. Whole turns go in double precision, which is enough up to about 1e9."""
    turns = x.cast(_DOUBLE).call("fmuladd", 1 / math.tau, phase)
    turns -= turns.call("rint")
    mirrored = turns.like(0.5).call("copysign", turns) - turns
    angle = (mirrored.where(turns.call("fabs") > 0.25, turns) * math.tau).cast(_SINGLE)
    terms = [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)]
    return angle * _polynomial(angle * angle, terms)


_SERIES: dict[str, Callable[[Vector], Vector]] = {
    "cos": lambda x: _sine(x, 0.25),
    "exp": _exp,
    "log": _log,
    "sin": lambda x: _sine(x, 0),
    "tanh": _tanh,
}
