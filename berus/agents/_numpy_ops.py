"""TensorFlow's ops in NumPy. Each entry takes a node's attributes and returns its function."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy.special
import tensorflow as tf

Attributes = Mapping[str, Any]
Op = Callable[..., Any]


class Unsupported(Exception):
    """The graph holds something that only TensorFlow can run."""


def _dtype(attribute: Any) -> Any:
    return tf.as_dtype(attribute.type).as_numpy_dtype


def _reduction(reduce: Op) -> Callable[[Attributes], Op]:
    def make(attributes: Attributes) -> Op:
        keep = attributes["keep_dims"].b
        return lambda x, axes: reduce(x, axes, None, None, keep)

    return make


def _arg_reduction(method: str) -> Callable[[Attributes], Op]:
    def make(attributes: Attributes) -> Op:
        dtype = _dtype(attributes["output_type"])
        find = getattr(np.ndarray, method)
        return find if dtype == np.intp else lambda x, axis: find(x, axis).astype(dtype)

    return make


def _matmul(flag_a: str, flag_b: str) -> Callable[[Attributes], Op]:
    def make(attributes: Attributes) -> Op:
        swap_a, swap_b = attributes[flag_a].b, attributes[flag_b].b
        if not swap_a and not swap_b:
            return np.ndarray.dot if flag_a == "transpose_a" else np.matmul
        return lambda a, b: np.matmul(
            a.swapaxes(-1, -2) if swap_a else a, b.swapaxes(-1, -2) if swap_b else b
        )

    return make


def worth_gathering(a: Any, b: Any) -> bool:
    """Whether `a` is one row, and so long that finding its zeros costs little beside `a @ b`."""
    return bool(a.size == a.shape[-1] >= 128 and b.size >= 2**15 and a.ndim == b.ndim)


def gathering_product(a: Any, b: Any) -> Any:
    """`a @ b` for one row `a`. If that is mostly zeros, it skips their rows of `b`."""
    places = (a != 0).ravel().nonzero()[0]
    if 16 * len(places) > a.size:
        return a @ b
    return a.take(places, -1) @ b.take(places, -2)


def _strided_slice(attributes: Attributes) -> Op:
    names = ("ellipsis", "new_axis", "shrink_axis", "begin", "end")
    masks = [attributes[f"{name}_mask"].i for name in names]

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

    return lambda x, *bounds: x[index(*bounds)]


def _split(attributes: Attributes) -> Op:
    count = attributes["num_split"].i

    @functools.cache
    def pieces(axis: int, shape: tuple[int, ...]) -> list[Any]:
        size, before = shape[axis] // count, (slice(None),) * (axis % len(shape))
        return [(*before, slice(i * size, (i + 1) * size)) for i in range(count)]

    return lambda axis, x: [x[piece] for piece in pieces(axis, x.shape)]


def _split_by_sizes(x: Any, sizes: tuple[int, ...], axis: int) -> Any:
    rest = x.shape[axis] - sum(size for size in sizes if size >= 0)
    return np.split(x, np.cumsum([rest if size < 0 else size for size in sizes[:-1]]), axis)


def _one_hot(attributes: Attributes) -> Op:
    if attributes["axis"].i != -1:
        raise Unsupported("OneHot on an inner axis")
    return lambda index, depth, on, off: np.where(index[..., None] == np.arange(depth), on, off)


def _conv2d(attributes: Attributes) -> Op:
    _, row_stride, column_stride, _ = attributes["strides"].list.i
    padding = attributes["padding"].s
    plain = attributes["data_format"].s == b"NHWC" and set(attributes["dilations"].list.i) == {1}
    if not plain or padding not in (b"VALID", b"SAME"):
        raise Unsupported("a dilated, channels-first or explicitly padded Conv2D")

    def convolve(x: Any, kernel: Any) -> Any:
        if padding == b"SAME":
            sides = zip(x.shape[1:3], kernel.shape, (row_stride, column_stride), strict=False)
            totals = [max(k - (size % stride or stride), 0) for size, k, stride in sides]
            x = np.pad(x, [(0, 0), *[(n // 2, n - n // 2) for n in totals], (0, 0)])
        batch, rows, columns, channels = x.shape
        height, width = kernel.shape[:2]
        grid = (batch, (rows - height) // row_stride + 1, (columns - width) // column_stride + 1)
        b, r, c, k = x.strides
        patches = np.lib.stride_tricks.as_strided(
            x, (*grid, height, width, channels), (b, r * row_stride, c * column_stride, r, c, k)
        )
        flat = patches.reshape(-1, height * width * channels)
        return np.dot(flat, kernel.reshape(flat.shape[1], -1)).reshape(*grid, -1)

    return convolve


def _gather(attributes: Attributes) -> Op:
    if attributes["batch_dims"].i:
        raise Unsupported("a gather with batch_dims")
    return lambda x, indices, axis=0: x.take(indices, axis)


def _log_softmax(x: Any) -> Any:
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def _with(name: str, read: Op, op: Op) -> Callable[[Attributes], Op]:
    """An op whose first argument is the attribute `name`."""
    return lambda attributes: functools.partial(op, read(attributes[name]))


_ZERO = np.float32(0)

_PLAIN: dict[str, Op] = {
    "Abs": np.abs,
    "AddN": lambda *xs: functools.reduce(np.add, xs),
    "AddV2": np.add,
    "BiasAdd": np.add,
    "BroadcastTo": np.broadcast_to,
    "ConcatV2": lambda *xs: np.concatenate(xs[:-1], xs[-1]),
    "Cos": np.cos,
    "Elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, _ZERO))),
    "Equal": np.equal,
    "Erf": scipy.special.erf,
    "Erfc": scipy.special.erfc,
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
    "Pow": np.power,
    "Range": lambda start, stop, step: np.arange(start, stop, step, start.dtype),
    "RealDiv": np.divide,
    "Relu": np.maximum,
    "Reshape": lambda x, shape: x.reshape(shape),
    "Rsqrt": lambda x: np.reciprocal(np.sqrt(x)),
    "SelectV2": np.where,
    "Sigmoid": scipy.special.expit,
    "Sign": np.sign,
    "Sin": np.sin,
    "Softmax": lambda x: np.exp(_log_softmax(x)),
    "Softplus": lambda x: np.logaddexp(x, _ZERO),
    "SplitV": _split_by_sizes,
    "Sqrt": np.sqrt,
    "Square": np.square,
    "SquaredDifference": lambda a, b: np.square(a - b),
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
    "BatchMatMulV2": _matmul("adj_x", "adj_y"),
    "Cast": _with("DstT", _dtype, lambda dtype, x: x.astype(dtype)),
    "Const": _with("value", lambda a: tf.make_ndarray(a.tensor), lambda value: value),
    "Conv2D": _conv2d,
    "Einsum": _with("equation", lambda a: a.s.decode(), np.einsum),
    "GatherV2": _gather,
    "LeakyRelu": _with("alpha", lambda a: a.f, lambda alpha, x: np.where(x > 0, x, alpha * x)),
    "MatMul": _matmul("transpose_a", "transpose_b"),
    "Max": _reduction(np.maximum.reduce),
    "Mean": _reduction(np.mean),
    "Min": _reduction(np.minimum.reduce),
    "OneHot": _one_hot,
    "Pack": _with("axis", lambda a: a.i, lambda axis, *xs: np.stack(xs, axis)),
    "Prod": _reduction(np.multiply.reduce),
    "ResourceGather": _gather,
    "Shape": _with("out_type", _dtype, lambda dtype, x: np.array(x.shape, dtype)),
    "Split": _split,
    "Squeeze": _with(
        "squeeze_dims", lambda a: tuple(a.list.i) or None, lambda axes, x: x.squeeze(axes)
    ),
    "StridedSlice": _strided_slice,
    "Sum": _reduction(np.add.reduce),
    "Unpack": _with("axis", lambda a: a.i, lambda axis, x: list(np.moveaxis(x, axis, 0))),
}

PASS_THROUGH = frozenset({"EnsureShape", "Identity", "ReadVariableOp", "Snapshot", "StopGradient"})
PRODUCTS = (np.ndarray.dot, np.matmul)
SEVERAL_OUTPUTS = frozenset({"Split", "SplitV", "Unpack"})
TAKES_A_ZERO = frozenset({"Relu"})
"""Ops whose function takes 0 as a further argument."""
STATIC_ARGUMENTS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("All", "Any", "ArgMax", "ArgMin", "Max", "Mean", "Min", "Prod", "Sum"), (1,)),
    **dict.fromkeys(("BroadcastTo", "ExpandDims", "OneHot", "Reshape", "Tile", "Transpose"), (1,)),
    "ConcatV2": (-1,),
    "Fill": (0,),
    "GatherV2": (2,),
    "Split": (0,),
    "SplitV": (1, 2),
    "StridedSlice": (1, 2, 3),
}
"""Axes and shapes. They must be constant, and the function gets them as Python ints or tuples."""


def numpy_op(node: Any) -> Op:
    if node.op in _PLAIN:
        return _PLAIN[node.op]
    if node.op in _CONFIGURED:
        return _CONFIGURED[node.op](node.attr)
    raise Unsupported(f"the op {node.op}")
