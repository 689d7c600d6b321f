"""TensorFlow's ops in ONNX, with a batch axis added. They are those that run on NumPy.

A rule takes the graph, the node's attributes, an array like the result, and the node's inputs, of
which at least one varies. What it returns is then reshaped and cast to be like that array.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from berus.agents.runtime.numpy_ops import Attributes, strided_index
from berus.errors import Unsupported
from berus.exporting.onnx_graph import Graph, Varying, outer
from berus.layout import ArraySpec

Rule = Callable[..., Any]

_BEFORE_ALL = np.iinfo(np.int64).min
"""The end of a backward slice that includes the first entry."""
_INDEX, _FLAG = np.dtype(np.int64), np.dtype(bool)
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")


def _apply(graph: Graph, op: str, *inputs: Any, **attributes: Any) -> Varying:
    """An elementwise op. A Python number takes the dtype of the array before it."""
    values: list[Any] = []
    for position, x in enumerate(inputs):
        is_flag = op in ("And", "Not", "Or") or (op, position) == ("Where", 0)
        x = x if hasattr(x, "dtype") else np.array(x, values[-1].dtype)
        values.append(x if is_flag else graph.widened(x))
    shape = np.broadcast_shapes(*(x.shape for x in values))
    like = ArraySpec(shape, _FLAG if op in _COMPARISONS else values[-1].dtype)
    aligned = [graph.with_rank(x, len(shape)) if isinstance(x, Varying) else x for x in values]
    return graph.add(op, aligned, like, **attributes)


def _formula(formula: Callable[..., Any]) -> Rule:
    """From a function of `_apply` on the graph, and of the inputs."""
    return lambda graph, _, like, *inputs: formula(functools.partial(_apply, graph), *inputs)


def _elementwise(op: str, **attributes: Any) -> Rule:
    return _formula(lambda do, *inputs: do(op, *inputs, **attributes))


def _log1p(do: Any, x: Any) -> Any:
    """Corrects for the rounding of 1 + x, which would lose a small x."""
    rounded = do("Add", x, 1)
    error = do("Div", do("Sub", x, do("Sub", rounded, 1)), rounded)
    return do("Add", do("Log", rounded), error)


def _unchanged(graph: Graph, attributes: Attributes, like: Any, x: Any, *_: Any) -> Any:
    return x


def _add_n(graph: Graph, attributes: Attributes, like: Any, *terms: Any) -> Any:
    first, *rest = sorted(terms, key=lambda x: not isinstance(x, Varying))
    return functools.reduce(functools.partial(_apply, graph, "Add"), rest, first)


def _bias_add(graph: Graph, attributes: Attributes, like: Any, x: Any, bias: Any) -> Any:
    after = 0 if attributes["data_format"] == "NHWC" else like.ndim - 2
    return _apply(graph, "Add", x, graph.reshape(bias, (*bias.shape, *[1] * after)))


def _reduction(op: str) -> Rule:
    def rule(graph: Graph, attributes: Attributes, like: Any, x: Any, axes: Any) -> Any:
        if not (axes := [outer(x, int(axis)) for axis in np.ravel(axes)]):
            return x
        x = graph.widened(x)
        result = ArraySpec(like.shape, x.dtype)
        keep = attributes["keep_dims"]
        if op == "ReduceSum":
            return graph.add(op, [x, axes], result, keepdims=keep)
        return graph.add(op, [x], result, axes=axes, keepdims=keep)

    return rule


def _arg_reduction(op: str) -> Rule:
    def rule(graph: Graph, attributes: Attributes, like: Any, x: Any, axis: int) -> Any:
        result = ArraySpec(like.shape, _INDEX)
        return graph.add(op, [graph.widened(x)], result, axis=outer(x, axis), keepdims=0)

    return rule


def _cumsum(graph: Graph, attributes: Attributes, like: Any, x: Any, axis: int) -> Any:
    x, flags = graph.widened(x), {name: attributes[name] for name in ("exclusive", "reverse")}
    return graph.add("CumSum", [x, outer(x, axis)], x, **flags)


def _matmul(flag_a: str, flag_b: str) -> Rule:
    def rule(graph: Graph, attributes: Attributes, like: Any, a: Any, b: Any) -> Any:
        def operand(x: Any, flag: str) -> Any:
            if attributes[flag]:
                x = graph.transpose(x, [*range(len(x.shape) - 2), -1, -2])
            return graph.widened(graph.with_rank(x, like.ndim) if isinstance(x, Varying) else x)

        a, b = operand(a, flag_a), operand(b, flag_b)
        return graph.add("MatMul", [a, b], ArraySpec(like.shape, a.dtype))

    return rule


def _einsum(graph: Graph, attributes: Attributes, like: Any, *operands: Any) -> Any:
    equation = attributes["equation"]
    batch = next(letter for letter in "zyxwvutsrqponmlkjihgfedcba" if letter not in equation)
    terms, result = equation.split("->")
    pairs = zip(terms.split(","), operands, strict=True)
    terms = ",".join(batch * isinstance(x, Varying) + term for term, x in pairs)
    return graph.add("Einsum", operands, like, equation=f"{terms}->{batch}{result}")


def _concat(graph: Graph, like: Any, parts: Sequence[Any], axis: int) -> Any:
    parts = [graph.varying(x) for x in parts if math.prod(x.shape)]
    return graph.add("Concat", parts, like, axis=outer(like, axis))


def _pack(graph: Graph, attributes: Attributes, like: Any, *parts: Any) -> Any:
    axis = attributes["axis"] % like.ndim
    shape = (*like.shape[:axis], 1, *like.shape[axis + 1 :])
    return _concat(graph, like, [graph.reshape(x, shape) for x in parts], axis)


def _sliced(graph: Graph, x: Any, ranges: Sequence[range]) -> Any:
    """`x` with a range of each axis."""
    shape = tuple(map(len, ranges))
    if not math.prod(shape):
        return np.zeros(shape, x.dtype)
    cut = [(i + 1, own) for i, own in enumerate(ranges) if own != range(x.shape[i])]
    rows = [(r.start, r.stop if r.stop >= 0 else _BEFORE_ALL, axis, r.step) for axis, r in cut]
    return (
        graph.add("Slice", [x, *zip(*rows, strict=True)], ArraySpec(shape, x.dtype)) if cut else x
    )


def _strided_slice(graph: Graph, attributes: Attributes, like: Any, x: Any, *bounds: Any) -> Any:
    index = [part for part in strided_index(attributes)(*bounds) if part is not None]
    index += [...] * (... not in index)
    at = index.index(...)
    index[at : at + 1] = [slice(None)] * (len(x.shape) + 1 - len(index))
    chosen = [range(size)[part] for size, part in zip(x.shape, index, strict=True)]
    return _sliced(graph, x, [r if isinstance(r, range) else range(r, r + 1) for r in chosen])


def _pieces(graph: Graph, x: Any, axis: int, sizes: Sequence[int]) -> list[Any]:
    axis, whole = axis % len(x.shape), list(map(range, x.shape))
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [_sliced(graph, x, [*whole[:axis], range(*pair), *whole[axis + 1 :]]) for pair in ends]


def _split(graph: Graph, likes: Sequence[Any], x: Any, axis: int) -> list[Any]:
    return _pieces(graph, x, axis, [like.shape[axis] for like in likes])


def _expand(graph: Graph, like: Any, x: Any) -> Any:
    return graph.add("Expand", [graph.with_rank(x, like.ndim), [1, *like.shape]], like)


def _pad(graph: Graph, like: Any, x: Any, margins: Any, *value: Any, mode: str = "constant") -> Any:
    if mode == "symmetric" or any(isinstance(own, Varying) for own in value):
        raise Unsupported("padding that is symmetric, or with a value that varies")
    x, (before, after) = graph.widened(x), zip((0, 0), *margins, strict=True)
    inputs = [x, before + after, *map(graph.widened, value)]
    return graph.add("Pad", inputs, ArraySpec(like.shape, x.dtype), mode=mode)


def _one_hot(
    graph: Graph, attributes: Attributes, like: Any, index: Any, depth: int, on: Any, off: Any
) -> Any:
    column = graph.reshape(graph.cast(index, _INDEX), (*index.shape, 1))
    is_on = _apply(graph, "Equal", graph.varying(column), np.arange(depth, dtype=_INDEX))
    return _apply(graph, "Where", is_on, on, off)


def _gather(
    graph: Graph, attributes: Attributes, like: Any, x: Any, indices: Any, axis: int = 0
) -> Any:
    indices, axis = graph.cast(indices, _INDEX), axis % len(x.shape)
    if not isinstance(indices, Varying):
        return graph.add("Gather", [x, indices], like, axis=1 + axis)
    rank, others = len(indices.shape), [i for i in range(len(x.shape)) if i != axis]
    x = graph.transpose(x, [axis, *others]) if axis else x
    result = ArraySpec((*indices.shape, *x.shape[1:]), x.dtype)
    if isinstance(x, Varying):
        column = graph.reshape(indices, (*indices.shape, 1))
        rows = graph.add("GatherND", [x, column], result, batch_dims=1)
    else:
        rows = graph.add("Gather", [x, indices], result)
    order = [*range(rank, rank + axis), *range(rank), *range(rank + axis, like.ndim)]
    return graph.transpose(rows, order) if axis else rows


def _sliding(op: str) -> Rule:
    """For images [B, H, W, C]. ONNX has [B, C, H, W], and both batch axes become its one."""

    def rule(graph: Graph, attributes: Attributes, like: Any, x: Any, *kernel: Any) -> Any:
        if any(isinstance(own, Varying) for own in kernel):
            raise Unsupported("a convolution whose kernel depends on the observation")
        window = kernel[0].shape[:2] if kernel else attributes["ksize"][1:3]
        strides = attributes["strides"][1:3]
        sides = zip(x.shape[1:3], like.shape[1:3], window, strides, strict=True)
        totals = [max((out - 1) * stride + k - size, 0) for size, out, k, stride in sides]
        pads = [n // 2 for n in totals] + [n - n // 2 for n in totals]
        x = graph.transpose(graph.cast(x, np.float32), [0, 3, 1, 2])
        inputs = [graph.reshape(x, x.shape[1:])]
        inputs += [own.astype(np.float32).transpose(3, 2, 0, 1) for own in kernel]
        count, rows, columns, channels = like.shape
        result = ArraySpec((channels, rows, columns), x.dtype)
        y = graph.add(op, inputs, result, kernel_shape=window, strides=strides, pads=pads)
        return graph.transpose(graph.reshape(y, (count, *result.shape)), [0, 2, 3, 1])

    return rule


_SAME_NAMES = """Abs Cos Elu Equal Erf Exp Floor Greater Less Log LogSoftmax Mul Neg Pow
    Selu Sigmoid Sign Sin Softmax Softplus Sqrt Sub Tanh"""
_OTHER_NAMES = {
    "AddV2": "Add",
    "GreaterEqual": "GreaterOrEqual",
    "LessEqual": "LessOrEqual",
    "LogicalAnd": "And",
    "LogicalNot": "Not",
    "LogicalOr": "Or",
    "Maximum": "Max",
    "Minimum": "Min",
    "RealDiv": "Div",
    "SelectV2": "Where",
}

RULES: dict[str, Rule] = {
    **{name: _elementwise(name) for name in _SAME_NAMES.split()},
    **{name: _elementwise(op) for name, op in _OTHER_NAMES.items()},
    **dict.fromkeys(("Cast", "CheckNumerics", "ExpandDims", "Reshape", "Squeeze"), _unchanged),
    **{name: _reduction(f"Reduce{name}") for name in ("Max", "Mean", "Min", "Prod", "Sum")},
    "AddN": _add_n,
    "All": _reduction("ReduceMin"),
    "Any": _reduction("ReduceMax"),
    "ArgMax": _arg_reduction("ArgMax"),
    "ArgMin": _arg_reduction("ArgMin"),
    "AvgPool": _sliding("AveragePool"),
    "BatchMatMulV2": _matmul("adj_x", "adj_y"),
    "BiasAdd": _bias_add,
    "BroadcastTo": lambda graph, _, like, x, shape: _expand(graph, like, x),
    "ConcatV2": lambda graph, _, like, *xs: _concat(graph, like, xs[:-1], xs[-1]),
    "Conv2D": _sliding("Conv"),
    "Cumsum": _cumsum,
    "Einsum": _einsum,
    "Erfc": _formula(lambda do, x: do("Add", do("Neg", do("Erf", x)), 1)),
    "Fill": lambda graph, _, like, shape, x: _expand(graph, like, x),
    "GatherV2": _gather,
    "LeakyRelu": lambda graph, own, like, x: _apply(graph, "LeakyRelu", x, alpha=own["alpha"]),
    "Log1p": _formula(_log1p),
    "MatMul": _matmul("transpose_a", "transpose_b"),
    "MaxPool": _sliding("MaxPool"),
    "MirrorPad": lambda graph, own, like, *xs: _pad(graph, like, *xs, mode=own["mode"].lower()),
    "NotEqual": _formula(lambda do, a, b: do("Not", do("Equal", a, b))),
    "OneHot": _one_hot,
    "Pack": _pack,
    "Pad": lambda graph, _, like, *xs: _pad(graph, like, *xs),
    "PadV2": lambda graph, _, like, *xs: _pad(graph, like, *xs),
    "Relu": _formula(lambda do, x: do("Relu", x) if x.dtype.kind == "f" else do("Max", x, 0)),
    "Relu6": _formula(lambda do, x: do("Min", do("Max", x, 0), 6)),
    "ResourceGather": _gather,
    "Round": _formula(lambda do, x: do("Round", x) if x.dtype.kind == "f" else x),
    "Rsqrt": _formula(lambda do, x: do("Reciprocal", do("Sqrt", x))),
    "Split": lambda graph, _, likes, axis, x: _split(graph, likes, x, axis),
    "SplitV": lambda graph, _, likes, x, sizes, axis: _split(graph, likes, x, axis),
    "Square": _formula(lambda do, x: do("Mul", x, x)),
    "SquaredDifference": _formula(lambda do, a, b: do("Mul", *[do("Sub", a, b)] * 2)),
    "StridedSlice": _strided_slice,
    "Tile": lambda graph, _, like, x, counts: graph.add("Tile", [x, [1, *counts]], like),
    "Transpose": lambda graph, _, like, x, axes: graph.transpose(x, axes),
    "Unpack": lambda graph, own, likes, x: _pieces(graph, x, own["axis"], [1] * len(likes)),
}
