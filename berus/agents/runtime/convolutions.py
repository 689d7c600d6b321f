"""Rewrites a traced loss's convolutions, and their gradients, in the form that XLA runs fast.

On a CPU, XLA has a quick kernel only for a plain convolution of [B, H, W, C] images. It brings
gradients into that form too, but not inside a loop, where they take ten times as long, and it
multiplies all the zeros of a strided one. So here each block of stride x stride pixels becomes one
pixel with more channels, and all three ops become plain convolutions of stride 1.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from berus.agents.policy import Tensor
from berus.agents.runtime.rewiring import can_rewire, replace_tensor


class _Geometry(NamedTuple):
    """Of one convolution. The pairs are for rows and columns."""

    image: Sequence[int]
    kernel: Sequence[int]
    strides: Sequence[int]
    margins: Sequence[int]
    """The padding before the image."""
    window: Sequence[int]
    """The blocks that the kernel covers."""
    grid: Sequence[int]
    """The blocks that the windows cover together."""


def rewire(ops: Iterable[Any]) -> None:
    """Makes whatever reads a convolution among `ops` read its quicker equal."""
    if tf.config.list_logical_devices("GPU"):
        return
    for op in ops:
        if op.type in _REWRITES and can_rewire(op) and (geometry := _geometry(op)) is not None:
            replace_tensor(op.outputs[0], _REWRITES[op.type](geometry, *op.inputs))


def _forward(g: _Geometry, image: Tensor, kernel: Tensor) -> Tensor:
    return _convolve(_image_blocks(g, image), _kernel_blocks(g, kernel))


def _kernel_gradient(g: _Geometry, image: Tensor, _: Tensor, upstream: Tensor) -> Tensor:
    """The batch takes the place of the channels, and the upstream gradient that of the kernel."""
    by_channel = tf.transpose(_image_blocks(g, image), [3, 1, 2, 0])
    blocks = _convolve(by_channel, tf.transpose(upstream, [1, 2, 0, 3]))  # [C, *window, outputs]
    blocks = tf.reshape(tf.transpose(blocks, [1, 2, 0, 3]), [1, *g.window, -1])
    kernel = _framed(_from_blocks(blocks, g.strides), (0, 0), g.kernel[:2])
    return tf.reshape(kernel, g.kernel)


def _image_gradient(g: _Geometry, _: Tensor, kernel: Tensor, upstream: Tensor) -> Tensor:
    """The upstream gradient, fully padded, is convolved with the flipped kernel."""
    flipped = tf.transpose(tf.reverse(_kernel_blocks(g, kernel), [0, 1]), [0, 1, 3, 2])
    padded = tf.pad(upstream, [(0, 0), *[(n - 1, n - 1) for n in g.window], (0, 0)])
    image = _from_blocks(_convolve(padded, flipped), g.strides)
    return _framed(image, [-n for n in g.margins], g.image[1:3])


_REWRITES: dict[str, Callable[..., Tensor]] = {
    "Conv2D": _forward,
    "Conv2DBackpropFilter": _kernel_gradient,
    "Conv2DBackpropInput": _image_gradient,
}


def _geometry(op: Any) -> _Geometry | None:
    """None for an op that is best left as it is."""
    image = op.outputs[0] if op.type == "Conv2DBackpropInput" else op.inputs[0]
    kernel = op.outputs[0] if op.type == "Conv2DBackpropFilter" else op.inputs[1]
    output = op.outputs[0] if op.type == "Conv2D" else op.inputs[2]
    padding, strides = op.get_attr("padding"), op.get_attr("strides")[1:3]
    is_plain = (
        all(x.shape.is_fully_defined() and x.shape.rank == 4 for x in (image, kernel, output))
        and op.get_attr("data_format") == b"NHWC"
        and set(op.get_attr("dilations")) == {1}
        and image.shape[3] == kernel.shape[2]
    )
    if not is_plain:
        return None
    sides = list(zip(image.shape[1:3], kernel.shape[:2], output.shape[1:3], strides, strict=True))
    # Going forward, blocks gain nothing without a stride, and lose if the kernel must be padded.
    if op.type == "Conv2D" and (set(strides) == {1} or any(k % s for _, k, _, s in sides)):
        return None
    margins = op.get_attr("explicit_paddings")[2:6:2] or [
        max((out - 1) * s + k - size, 0) // 2 if padding == b"SAME" else 0
        for size, k, out, s in sides
    ]
    window = [-(-k // s) for _, k, _, s in sides]
    grid = [out - 1 + n for out, n in zip(output.shape[1:3], window, strict=True)]
    return _Geometry(image.shape.as_list(), kernel.shape.as_list(), strides, margins, window, grid)


def _convolve(image: Tensor, kernel: Tensor) -> Tensor:
    return tf.nn.conv2d(image, kernel, 1, "VALID")


def _image_blocks(g: _Geometry, image: Tensor) -> Tensor:
    return _to_blocks(image, g.margins, g.grid, g.strides)


def _kernel_blocks(g: _Geometry, kernel: Tensor) -> Tensor:
    blocks = _to_blocks(tf.reshape(kernel, [1, *g.kernel[:2], -1]), (0, 0), g.window, g.strides)
    return tf.reshape(blocks, [*g.window, -1, g.kernel[3]])


def _to_blocks(
    x: Tensor, margins: Sequence[int], grid: Sequence[int], strides: Sequence[int]
) -> Tensor:
    """From [B, H, W, C] to [B, *grid, prod(strides) * C]."""
    (rows, columns), (height, width) = grid, strides
    x = _framed(x, margins, (rows * height, columns * width))
    x = tf.reshape(x, [x.shape[0], rows, height, columns, -1])
    return tf.reshape(tf.transpose(x, [0, 1, 3, 2, 4]), [x.shape[0], rows, columns, -1])


def _from_blocks(x: Tensor, strides: Sequence[int]) -> Tensor:
    (batch, rows, columns, _), (height, width) = x.shape, strides
    x = tf.transpose(tf.reshape(x, [batch, rows, columns, height, -1]), [0, 1, 3, 2, 4])
    return tf.reshape(x, [batch, rows * height, columns * width, -1])


def _framed(x: Tensor, margins: Sequence[int], size: Sequence[int]) -> Tensor:
    """The images moved by `margins`, which may be negative, and cut or padded to `size`."""
    top, left = (max(-n, 0) for n in margins)
    x = x[:, top : size[0] - margins[0], left : size[1] - margins[1]]
    sides = zip([max(n, 0) for n in margins], x.shape[1:3], size, strict=True)
    return tf.pad(x, [(0, 0), *[(n, wanted - n - has) for n, has, wanted in sides], (0, 0)])
