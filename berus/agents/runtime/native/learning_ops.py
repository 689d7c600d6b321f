"""The ops that learning needs beyond those of `numpy_ops`, on tracers."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from berus.agents.runtime import numpy_ops
from berus.agents.runtime.native import philox
from berus.agents.runtime.native.tracer import gather, placed, require, scatter
from berus.agents.runtime.numpy_ops import Attributes, Op
from berus.errors import Unsupported


class TensorList(NamedTuple):
    """What a `tf.TensorArray` holds, or the gradient of a loop has the loop keep."""

    rows: Any
    top: Any = None
    """For one that grows, how many rows are in use."""


@dataclasses.dataclass(frozen=True)
class Unshaped:
    """A list whose items get their shape from the first that is set."""

    length: int
    dtype: Any

    def zeros(self, shape: Sequence[int]) -> TensorList:
        return TensorList(np.broadcast_to(np.zeros((), self.dtype), (self.length, *shape)))


def _new_list(attributes: Attributes, shape: Any, length: int) -> Any:
    listed = Unshaped(length, attributes["element_dtype"].as_numpy_dtype)
    return listed.zeros(shape) if isinstance(shape, tuple) and -1 not in shape else listed


def _new_stack(attributes: Attributes, shape: Any, most: int) -> TensorList:
    if most < 0 or isinstance(listed := _new_list(attributes, shape, most), Unshaped):
        raise Unsupported("a list that grows, of an unknown shape or with no limit")
    return TensorList(listed.rows, np.zeros((), np.int32))


def _set_item(listed: TensorList | Unshaped, index: Any, item: Any) -> TensorList:
    listed = listed.zeros(item.shape) if isinstance(listed, Unshaped) else listed
    if item.shape != listed.rows.shape[1:]:
        raise Unsupported("a list with items of several shapes")
    return listed._replace(rows=scatter("put", listed.rows, index, item))


def _push(listed: TensorList, item: Any) -> TensorList:
    return _set_item(listed, listed.top, item)._replace(top=listed.top + 1)


def _pop(listed: TensorList, _: Any) -> list[Any]:
    return [listed._replace(top=listed.top - 1), gather(listed.rows, listed.top - 1)]


def _all_rows(listed: TensorList) -> Any:
    if listed.top is not None:
        raise Unsupported("a list whose length varies")
    return listed.rows


def _gather(attributes: Attributes) -> Op:
    def in_batches(x: Any, indices: Any, axis: int) -> Any:
        batch = x.shape[: axis % x.ndim]
        if len(batch) != attributes["batch_dims"]:
            raise Unsupported("a gather with axes between the batch and its own")
        require(np.logical_and(indices >= 0, indices < x.shape[axis]))
        starts = np.arange(math.prod(batch)).reshape(batch + (1,) * (indices.ndim - len(batch)))
        rows = x.reshape(-1, *x.shape[len(batch) + 1 :])
        return gather(rows, indices.astype(np.int64) + starts * x.shape[axis])

    return in_batches if attributes["batch_dims"] else gather


def _strided_slice_gradient(attributes: Attributes) -> Op:
    index = numpy_ops.strided_index(attributes)
    return lambda shape, *rest: placed(rest[-1], shape, index(*rest[:-1]))


def _slice(x: Any, starts: Sequence[int], sizes: Sequence[int]) -> Any:
    pairs = zip(starts, sizes, strict=True)
    return x[tuple(slice(start, None if size < 0 else start + size) for start, size in pairs)]


def _roll(x: Any, shifts: Any, axes: Any) -> Any:
    for shift, axis in zip(np.ravel(shifts), np.ravel(axes), strict=True):
        x = np.concatenate(np.split(x, [-shift % x.shape[axis]], axis)[::-1], axis)
    return x


def _segment_sum(x: Any, segments: Any, count: int) -> Any:
    zeros = np.broadcast_to(np.zeros((), x.dtype), (count, *x.shape[segments.ndim :]))
    return scatter("add", zeros, segments, x)


def _select(condition: Any, a: Any, b: Any) -> Any:
    return np.where(condition.reshape(condition.shape + (1,) * (a.ndim - condition.ndim)), a, b)


def _bias_gradient(attributes: Attributes) -> Op:
    axis = -1 if attributes["data_format"] == "NHWC" else 1
    return lambda dy: dy.sum([at for at in range(dy.ndim) if at != axis % dy.ndim])


def _random(draw: Op) -> Callable[[Attributes], Op]:
    return lambda attributes: functools.partial(draw, attributes["dtype"].as_numpy_dtype)


PLAIN: dict[str, Op] = {
    "CheckNumerics": lambda x: x,
    "DivNoNan": lambda a, b: np.where(b == 0, 0, a / b),
    "EluGrad": lambda dy, y: np.where(y < 0, dy * (y + 1), dy),
    "Expm1": np.expm1,
    "FloorDiv": np.floor_divide,
    "FloorMod": np.remainder,
    "Invert": np.invert,
    "IsFinite": np.isfinite,
    "IsNan": lambda x: x != x,
    "MulNoNan": lambda a, b: np.where(b == 0, 0, a * b),
    "Reciprocal": np.reciprocal,
    "ReluGrad": lambda dy, x: np.where(x > 0, dy, 0),
    "ReverseV2": np.flip,
    "Roll": _roll,
    "RsqrtGrad": lambda y, dy: -0.5 * (dy * y) * (y * y),
    "Select": _select,
    "SigmoidGrad": lambda y, dy: dy * y * (1 - y),
    "Slice": _slice,
    "SoftplusGrad": lambda dy, x: dy / (1 + np.exp(-x)),
    "SqrtGrad": lambda y, dy: 0.5 * dy / y,
    "StatelessRandomGetKeyCounter": philox.key_and_counter,
    "TanhGrad": lambda y, dy: dy * (1 - y * y),
    "TensorListElementShape": lambda listed: np.array(listed.rows.shape[1:], np.int32),
    "TensorListFromTensor": lambda x, _: TensorList(x),
    "TensorListGetItem": lambda listed, index, _: gather(listed.rows, index),
    "TensorListLength": lambda listed: np.array(len(_all_rows(listed)), np.int32),
    "TensorListPopBack": _pop,
    "TensorListPushBack": _push,
    "TensorListSetItem": _set_item,
    "TensorListStack": lambda listed, _: _all_rows(listed),
    "UnsortedSegmentSum": _segment_sum,
}
CONFIGURED: dict[str, Callable[[Attributes], Op]] = {
    "BiasAddGrad": _bias_gradient,
    "EmptyTensorList": lambda attributes: functools.partial(_new_stack, attributes),
    "GatherV2": _gather,
    "LeakyReluGrad": lambda a: lambda dy, x: np.where(x > 0, dy, dy * a["alpha"]),
    "StatelessRandomNormalV2": _random(philox.normal),
    "StatelessRandomUniformV2": _random(philox.uniform),
    "StridedSliceGrad": _strided_slice_gradient,
    "TensorListReserve": lambda attributes: functools.partial(_new_list, attributes),
}
STATIC_ARGUMENTS: dict[str, tuple[int, ...]] = {
    **numpy_ops.STATIC_ARGUMENTS,
    **dict.fromkeys(("EmptyTensorList", "TensorListReserve"), (0, 1)),
    **dict.fromkeys(("Roll", "Slice"), (1, 2)),
    **dict.fromkeys(("StatelessRandomNormalV2", "StatelessRandomUniformV2"), (0, 3)),
    "ReverseV2": (1,),
    "StridedSliceGrad": (0, 1, 2, 3),
    "UnsortedSegmentSum": (2,),
}
IN_TENSORFLOW = frozenset({"Qr", "SelfAdjointEigV2", "TopKV2"})
"""They take so long that a run can stop and have TensorFlow's kernel compute them."""
