"""TensorFlow's ops in NumPy. Each entry takes a node's attributes and returns its function."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy.special
import tensorflow as tf

from berus.agents.runtime import numpy_windows as windows
from berus.agents.runtime.graph_nodes import Node
from berus.errors import Unsupported

Attributes = Mapping[str, Any]
Op = Callable[..., Any]


class Rejected(Exception):
    """An op leaves these values to TensorFlow: a false assertion, say, or a bad index."""


def _dtype(attributes: Attributes, name: str = "T") -> np.dtype[Any]:
    return np.dtype(attributes[name].as_numpy_dtype)


def _reduction(reduce: Op) -> Callable[[Attributes], Op]:
    def make(attributes: Attributes) -> Op:
        keep = attributes["keep_dims"]
        # Left to itself, NumPy widens integers. In TensorFlow they wrap around.
        dtype = _dtype(attributes) if attributes.get("T", tf.bool).is_integer else None
        return lambda x, axes: reduce(x, axes, dtype, None, keep)

    return make


def _mean(attributes: Attributes) -> Op:
    if not attributes["T"].is_integer:
        return _reduction(np.mean)(attributes)
    keep, wide = attributes["keep_dims"], np.uint64 if attributes["T"].is_unsigned else np.int64

    def mean(x: Any, axes: Any) -> Any:
        """TensorFlow sums in 64 bits, and rounds towards zero."""
        total = np.add.reduce(x, axes, wide, None, keep)
        count = wide(x.size // total.size)
        return ((total - np.fmod(total, count)) // count).astype(x.dtype)

    return mean


def _cumsum(attributes: Attributes) -> Op:
    exclusive, step = attributes["exclusive"], -1 if attributes["reverse"] else 1

    def cumsum(x: Any, axis: int) -> Any:
        terms = x.swapaxes(0, axis)[::step]
        if exclusive:
            terms = np.concatenate([np.zeros_like(terms[:1]), terms[:-1]])
        return terms.cumsum(0, x.dtype)[::step].swapaxes(0, axis)

    return cumsum


def _arg_reduction(method: str) -> Callable[[Attributes], Op]:
    def make(attributes: Attributes) -> Op:
        dtype = _dtype(attributes, "output_type")
        if dtype == np.intp:
            return getattr(np.ndarray, method)  # type: ignore[no-any-return]
        return lambda x, axis: getattr(np, method)(x, axis).astype(dtype)

    return make


def _matmul(flag_a: str, flag_b: str) -> Callable[[Attributes], Op]:
    def make(attributes: Attributes) -> Op:
        swap_a, swap_b = attributes[flag_a], attributes[flag_b]
        if not swap_a and not swap_b:
            return np.ndarray.dot if flag_a == "transpose_a" else np.matmul
        return lambda a, b: np.matmul(
            a.swapaxes(-1, -2) if swap_a else a, b.swapaxes(-1, -2) if swap_b else b
        )

    return make


def suits_sparse_matmul(a: Any, b: Any) -> bool:
    """Whether `a` is one row, and so long that finding its zeros costs little beside `a @ b`."""
    return bool(a.size == a.shape[-1] >= 128 and b.size >= 2**15 and a.ndim == b.ndim)


def sparse_matmul(a: Any, b: Any) -> Any:
    """`a @ b` for one row `a`. If that is mostly zeros, it skips their rows of `b`."""
    nonzero = (a != 0).ravel().nonzero()[0]
    if 16 * len(nonzero) > a.size:
        return a @ b
    return a.take(nonzero, -1) @ b.take(nonzero, -2)


def strided_index(attributes: Attributes) -> Op:
    """From a StridedSlice's begin, end and strides to the same index in NumPy."""
    names = ("ellipsis", "new_axis", "shrink_axis", "begin", "end")
    masks = [attributes[f"{name}_mask"] for name in names]

    def part(position: int, begin: int, end: int, stride: int) -> Any:
        ellipsis, new_axis, shrink, no_begin, no_end = (mask >> position & 1 for mask in masks)
        if ellipsis or new_axis:
            return ... if ellipsis else None
        if shrink:
            return begin
        return slice(None if no_begin else begin, None if no_end else end, stride)

    @functools.cache
    def index(*bounds: tuple[int, ...]) -> tuple[Any, ...]:
        return tuple(part(i, *entry) for i, entry in enumerate(zip(*bounds, strict=True)))

    return index


def _strided_slice(attributes: Attributes) -> Op:
    index = strided_index(attributes)
    return lambda x, *bounds: x[index(*bounds)]


def _split(attributes: Attributes) -> Op:
    count = attributes["num_split"]

    @functools.cache
    def pieces(axis: int, shape: tuple[int, ...]) -> list[Any]:
        size, before = shape[axis] // count, (slice(None),) * (axis % len(shape))
        return [(*before, slice(i * size, (i + 1) * size)) for i in range(count)]

    return lambda axis, x: [x[piece] for piece in pieces(axis, x.shape)]


def _split_by_sizes(x: Any, sizes: tuple[int, ...], axis: int) -> Any:
    rest = x.shape[axis] - sum(size for size in sizes if size >= 0)
    return np.split(x, np.cumsum([rest if size < 0 else size for size in sizes[:-1]]), axis)


def _one_hot(attributes: Attributes) -> Op:
    if attributes["axis"] != -1:
        raise Unsupported("OneHot on an inner axis")
    return lambda index, depth, on, off: np.where(index[..., None] == np.arange(depth), on, off)


def _rows_and_columns(sizes: list[int]) -> tuple[int, int]:
    batch, rows, columns, channels = sizes
    if (batch, channels) != (1, 1):
        raise Unsupported("a window that spans the batch or the channels")
    return rows, columns


def _sliding(attributes: Attributes) -> windows.Sliding:
    plain = attributes["data_format"] == "NHWC" and set(attributes.get("dilations", [1])) == {1}
    if not plain or attributes["padding"] not in ("VALID", "SAME"):
        raise Unsupported("a dilated, channels-first or explicitly padded convolution or pooling")
    strides = _rows_and_columns(attributes["strides"])
    return windows.Sliding(strides, same=attributes["padding"] == "SAME")


def _conv2d(attributes: Attributes) -> Op:
    sliding = _sliding(attributes)

    def convolve(x: Any, kernel: Any) -> Any:
        if x.shape[3] != kernel.shape[2]:
            raise Unsupported("a grouped convolution")
        return windows.convolve(sliding, x, kernel)

    return convolve


def _pooling(pool: Op) -> Callable[[Attributes], Op]:
    return lambda attributes: functools.partial(
        pool, _sliding(attributes), _rows_and_columns(attributes["ksize"])
    )


def _bias_add(attributes: Attributes) -> Op:
    if attributes["data_format"] == "NHWC":
        return np.add
    return lambda x, bias: x + bias.reshape(-1, *[1] * (x.ndim - 2))


def _gather(attributes: Attributes) -> Op:
    if attributes["batch_dims"]:
        raise Unsupported("a gather with batch_dims")
    return gather


def gather(x: Any, indices: Any, axis: int = 0) -> Any:
    # NumPy would count a negative index from the end. Its `min` is slow on a few numbers.
    few = 0 < indices.size < 64
    if (min(indices.ravel().tolist()) if few else indices.min(initial=0)) < 0:
        raise Rejected
    try:
        return x.take(indices, axis)
    except IndexError:
        raise Rejected from None


def require(condition: Any) -> Any:
    if not condition:
        raise Rejected
    return condition


def _check_numerics(x: Any) -> Any:
    require(np.isfinite(x).all())
    return x


def _power(attributes: Attributes) -> Op:
    def of_integers(x: Any, exponent: Any) -> Any:
        require(exponent.min(initial=0) >= 0)
        return np.power(x, exponent)

    return of_integers if attributes["T"].is_integer else np.power


def _cast(attributes: Attributes) -> Op:
    if attributes["Truncate"]:
        raise Unsupported("a Cast that truncates")
    dtype = _dtype(attributes, "DstT")
    if (
        not attributes["SrcT"].is_floating
        or dtype.kind not in "iu"
        or dtype in (np.int32, np.int64)
    ):
        return lambda x: x.astype(dtype)
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max

    def narrow(x: Any) -> Any:
        """Out of range, NumPy wraps around, and TensorFlow may saturate."""
        require(least - 1 < x.min(initial=0).item() and x.max(initial=0).item() < most + 1)
        return x.astype(dtype)

    return narrow


def _range(attributes: Attributes) -> Op:
    dtype = _dtype(attributes, "Tidx")

    def of_floats(*bounds: float) -> Any:
        """`np.arange` counts in double precision, and so can give one number more."""
        start, stop, step = map(dtype.type, bounds)
        return start + step * np.arange(math.ceil((stop - start) / step), dtype=dtype)

    return of_floats if dtype.kind == "f" else functools.partial(np.arange, dtype=dtype)


def _special(function: Op) -> Callable[[Attributes], Op]:
    """SciPy's functions have no half precision."""
    return lambda attributes: (
        (lambda x: function(x).astype(np.float16)) if attributes["T"] == tf.float16 else function
    )


def _elu(x: Any, zero: Any) -> Any:
    return np.where(x > zero, x, np.expm1(np.minimum(x, zero)))


def _selu(attributes: Attributes) -> Op:
    zero, scale, scaled_alpha = np.array([0, _SELU_SCALE, _SELU_SCALED_ALPHA], _dtype(attributes))
    return lambda x: _elu(x, zero) * np.where(x > zero, scale, scaled_alpha)


def _leaky_relu(attributes: Attributes) -> Op:
    alpha = _dtype(attributes).type(attributes["alpha"])
    return lambda x: np.where(x > 0, x, alpha * x)


def _log_softmax(x: Any) -> Any:
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def _with(name: str, op: Op, read: Op = lambda value: value) -> Callable[[Attributes], Op]:
    """An op whose first argument is the attribute `name`."""
    return lambda attributes: functools.partial(op, read(attributes[name]))


_SELU_SCALE = 1.0507009873554805
_SELU_SCALED_ALPHA = 1.7580993408473768

_PLAIN: dict[str, Op] = {
    "Abs": np.abs,
    "AddN": lambda *xs: functools.reduce(np.add, xs),
    "AddV2": np.add,
    "Assert": require,
    "BroadcastTo": np.broadcast_to,
    "CheckNumerics": _check_numerics,
    "ConcatV2": lambda *xs: np.concatenate(xs[:-1], xs[-1]),
    "Cos": np.cos,
    "Elu": _elu,
    "Equal": np.equal,
    "Exp": np.exp,
    "ExpandDims": np.expand_dims,
    "Fill": np.full,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "Less": np.less,
    "LessEqual": np.less_equal,
    "Log": np.log,
    "Log1p": np.log1p,
    "LogSoftmax": _log_softmax,
    "LogicalAnd": np.logical_and,
    "LogicalNot": np.logical_not,
    "LogicalOr": np.logical_or,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mul": np.multiply,
    "Neg": np.negative,
    "NotEqual": np.not_equal,
    "OnesLike": np.ones_like,
    "Pad": windows.pad,
    "PadV2": windows.pad,
    "RealDiv": np.divide,
    "Relu": np.maximum,
    "Relu6": lambda x, zero: np.minimum(np.maximum(x, zero), type(zero)(6)),
    "Reshape": lambda x, shape: x.reshape(shape),
    "Round": lambda x: x.round(),
    "Rsqrt": lambda x: np.reciprocal(np.sqrt(x)),
    "SelectV2": np.where,
    "Sign": np.sign,
    "Sin": np.sin,
    "Softmax": lambda x: np.exp(_log_softmax(x)),
    "Softplus": np.logaddexp,
    "SplitV": _split_by_sizes,
    "Sqrt": np.sqrt,
    "Square": np.square,
    "SquaredDifference": lambda a, b: np.square(np.subtract(a, b)),
    "Sub": np.subtract,
    "Tanh": np.tanh,
    "Tile": np.tile,
    "Transpose": np.transpose,
    "ZerosLike": np.zeros_like,
}

_CONFIGURED: dict[str, Callable[[Attributes], Op]] = {
    "All": _reduction(np.logical_and.reduce),
    "Any": _reduction(np.logical_or.reduce),
    "ArgMax": _arg_reduction("argmax"),
    "ArgMin": _arg_reduction("argmin"),
    "AvgPool": _pooling(windows.average_pool),
    "BatchMatMulV2": _matmul("adj_x", "adj_y"),
    "BiasAdd": _bias_add,
    "Cast": _cast,
    "Const": _with("value", tf.make_ndarray),
    "Conv2D": _conv2d,
    "Cumsum": _cumsum,
    "Einsum": _with("equation", np.einsum),
    "Erf": _special(scipy.special.erf),
    "Erfc": _special(scipy.special.erfc),
    "GatherV2": _gather,
    "LeakyRelu": _leaky_relu,
    "MatMul": _matmul("transpose_a", "transpose_b"),
    "Max": _reduction(np.maximum.reduce),
    "MaxPool": _pooling(windows.max_pool),
    "Mean": _mean,
    "Min": _reduction(np.minimum.reduce),
    "MirrorPad": _with("mode", lambda mode, x, margins: np.pad(x, margins, mode), str.lower),
    "OneHot": _one_hot,
    "Pack": _with("axis", lambda axis, *xs: np.stack(xs, axis)),
    "Pow": _power,
    "Prod": _reduction(np.multiply.reduce),
    "Range": _range,
    "ResourceGather": _gather,
    "Selu": _selu,
    "Shape": _with("out_type", lambda dtype, x: np.array(x.shape, dtype.as_numpy_dtype)),
    "Sigmoid": _special(scipy.special.expit),
    "Split": _split,
    "Squeeze": _with("squeeze_dims", lambda axes, x: x.squeeze(axes), lambda a: tuple(a) or None),
    "StridedSlice": _strided_slice,
    "Sum": _reduction(np.add.reduce),
    "Unpack": _with("axis", lambda axis, x: list(np.moveaxis(x, axis, 0))),
}

PASS_THROUGH = frozenset(
    {"EnsureShape", "Identity", "IdentityN", "ReadVariableOp", "Snapshot", "StopGradient"}
)
PRODUCTS = (np.ndarray.dot, np.matmul)
SEVERAL_OUTPUTS = frozenset({"Split", "SplitV", "Unpack"})
TAKES_A_ZERO = frozenset({"Elu", "Relu", "Relu6", "Softplus"})
"""Ops whose function takes 0 as a further argument."""
STATIC_ARGUMENTS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("All", "Any", "ArgMax", "ArgMin", "Max", "Mean", "Min", "Prod", "Sum"), (1,)),
    **dict.fromkeys(("BroadcastTo", "ExpandDims", "OneHot", "Reshape", "Tile", "Transpose"), (1,)),
    **dict.fromkeys(("Cumsum", "MirrorPad", "Pad", "PadV2"), (1,)),
    "ConcatV2": (-1,),
    "Fill": (0,),
    "GatherV2": (2,),
    "Range": (0, 1, 2),
    "Split": (0,),
    "SplitV": (1, 2),
    "StridedSlice": (1, 2, 3),
}
"""Axes and shapes. They must be constant. The function gets them as Python numbers or tuples."""


def numpy_op(node: Node) -> Op:
    if node.op in _PLAIN:
        return _PLAIN[node.op]
    if node.op in _CONFIGURED:
        return _CONFIGURED[node.op](node.attributes)
    raise Unsupported(f"the op {node.op}")
