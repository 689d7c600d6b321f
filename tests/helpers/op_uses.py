"""Small TensorFlow functions that between them use every op that berus translates."""

import numpy as np
import tensorflow as tf

raw = tf.raw_ops
SHAPE = (4, 6)
TABLE = tf.Variable(np.arange(8.0).reshape(4, 2))
INTEGERS = ("int8", "uint8", "int16", "int32", "uint32", "int64", "uint64")
DTYPES = ("bool", *INTEGERS, "float16", "float32", "float64")


def image(x):
    return tf.reshape(tf.tile(x, [1, 7])[:, :35], [2, 7, 5, 2])


def unary(name):
    return lambda x: [getattr(raw, name)(x=y) for y in (x, x[0, 1])]


def activation(name):
    return lambda x: [getattr(raw, name)(features=y) for y in (x, x[0, 1])]


def binary(name):
    return lambda x: [
        getattr(raw, name)(x=a, y=b)
        for a, b in ((x, x[::-1]), (x, x[0]), (x[:1, :1], x), (x[0, 0], x[1, 1]))
    ]


def reduction(name):
    options = [(1, False), ([-2], True), ([0, 1], False), (np.int32([]), False)]
    return lambda x: [getattr(raw, name)(input=x, axis=a, keep_dims=keep) for a, keep in options]


def pooling(pool):
    options = [(2, 2, "VALID"), ((3, 2), (2, 1), "SAME"), (4, 3, "SAME")]
    return lambda x: [pool(image(x), *option) for option in options]


def on_booleans(function):
    return lambda x: function(x if x.dtype == tf.bool else x > 0)


def small(x):
    return tf.cast(tf.argmax(tf.cast(x, tf.float32), 0), x.dtype)


def ranges(x):
    bounds = [(7, 0, -2), (0, 0.3, 0.1)] if x.dtype.is_floating else [(1, 8, 3)]
    rows = np.array(bounds, np.float32 if x.dtype == tf.float16 else x.dtype.as_numpy_dtype)
    return [raw.Range(start=a, limit=b, delta=c) for a, b, c in (map(tf.constant, r) for r in rows)]


UNARY = "Abs Cos Erf Erfc Exp Floor Log Log1p Neg OnesLike Rsqrt Sigmoid Sign Sin Sqrt Square Tanh"
BINARY = "AddV2 Equal Greater GreaterEqual Less LessEqual Maximum Minimum Mul NotEqual RealDiv Sub"
USES = {
    **{name: unary(name) for name in [*UNARY.split(), "Round", "ZerosLike"]},
    **{name: binary(name) for name in [*BINARY.split(), "SquaredDifference"]},
    **{
        name: activation(name) for name in ("Elu", "LeakyRelu", "Relu", "Relu6", "Selu", "Softplus")
    },
    **{name: reduction(name) for name in ("Max", "Mean", "Min", "Prod", "Sum")},
    **{name: on_booleans(reduction(name)) for name in ("All", "Any")},
    **{name: on_booleans(binary(name)) for name in ("LogicalAnd", "LogicalOr")},
    "AddN": lambda x: tf.add_n([x, x[::-1], x]),
    "ArgMax": lambda x: [tf.argmax(x, 1), tf.argmax(x, -2, tf.int32)],
    "ArgMin": lambda x: [tf.argmin(x, 1), tf.argmin(x, -2, tf.int32)],
    "Assert": lambda x: (tf.Assert(tf.reduce_all(x == x), ["NaN"]), x)[1],
    "AvgPool": pooling(tf.nn.avg_pool2d),
    "BatchMatMulV2": lambda x: [
        raw.BatchMatMulV2(x=tf.stack([x, x[::-1]]), y=x, adj_y=True),
        raw.BatchMatMulV2(x=x[None, :, :4], y=x),
    ],
    "BiasAdd": lambda x: [
        tf.nn.bias_add(x, x[0]),
        tf.nn.bias_add(x[None], x[:, 0], "NCHW"),
        tf.nn.bias_add(tf.reshape(x, [3, 2, 2, 2]), x[0, :2], "NCHW"),
    ],
    "BroadcastTo": lambda x: tf.broadcast_to(x, [2, *SHAPE]),
    "Cast": lambda x: [tf.cast(x, dtype) for dtype in ("bool", "int64", "float16", "float64")],
    "CheckNumerics": lambda x: tf.debugging.check_numerics(x, "x"),
    "ConcatV2": lambda x: [tf.concat([x, x[::-1]], axis) for axis in (0, -1)],
    "Const": lambda x: tf.constant(np.eye(3), x.dtype),
    "Conv2D": lambda x: [
        tf.nn.conv2d(image(x), tf.reshape(x, [3, 2, 2, 2]), (2, 1), padding)
        for padding in ("VALID", "SAME")
    ],
    "Cumsum": lambda x: [
        *(tf.cumsum(x, 0), tf.cumsum(x, 1, exclusive=True), tf.cumsum(x, -1, reverse=True)),
        tf.cumsum(x, 0, exclusive=True, reverse=True),
    ],
    "Einsum": lambda x: [tf.einsum("ij,kj->ik", x, x), tf.einsum("...j->j...", x)],
    "ExpandDims": lambda x: [tf.expand_dims(x, -1), tf.expand_dims(x[0, 0], 0)],
    "Fill": lambda x: tf.fill([2, 3], x[0, 0]),
    "GatherV2": lambda x: [tf.gather(x, [[5, 0]], axis=-1), tf.gather(x, 3)],
    "LogSoftmax": tf.nn.log_softmax,
    "LogicalNot": on_booleans(unary("LogicalNot")),
    "MatMul": lambda x: [
        raw.MatMul(a=x[:, :4], b=x),
        raw.MatMul(a=x, b=x, transpose_a=True),
        raw.MatMul(a=x, b=x, transpose_b=True),
    ],
    "MaxPool": pooling(tf.nn.max_pool2d),
    "MirrorPad": lambda x: [tf.pad(x, [[0, 3], [2, 1]], mode) for mode in ("REFLECT", "SYMMETRIC")],
    "OneHot": lambda x: [tf.one_hot(at, 3, x[0, 0], x[0, 1]) for at in ([0, -1, 2, 3], 1)],
    "Pack": lambda x: [tf.stack([x, x[::-1]], axis) for axis in (0, -1)],
    "Pad": lambda x: raw.Pad(input=x, paddings=[[0, 3], [2, 1]]),
    "PadV2": lambda x: raw.PadV2(input=x, paddings=[[1, 0], [2, 1]], constant_values=x[0, 0]),
    "Pow": lambda x: [tf.pow(x, small(x)), tf.pow(x[0, 0], small(x)[0])],
    "Range": ranges,
    "ResourceGather": lambda x: tf.gather(TABLE, tf.argmax(tf.cast(x, tf.float32), 0)),
    "Reshape": lambda x: tf.reshape(x, [-1, 3]),
    "SelectV2": lambda x: [tf.where([[True], [False]] * 2, x, y) for y in (x[::-1], x[0, 0])],
    "Shape": lambda x: [raw.Shape(input=x, out_type=dtype) for dtype in (tf.int32, tf.int64)],
    "Softmax": tf.nn.softmax,
    "Split": lambda x: tf.split(x, 3, -1),
    "SplitV": lambda x: tf.split(x, [1, -1, 2], 1),
    "Squeeze": lambda x: [tf.squeeze(x[:1, :1]), tf.squeeze(x[:1, :1], -1)],
    "StridedSlice": lambda x: [x[-1], x[..., None, 5:0:-2], x[1:9, 2]],
    "Tile": lambda x: tf.tile(x, [2, 3]),
    "Transpose": tf.transpose,
    "Unpack": lambda x: tf.unstack(x, axis=-1),
}
"""For each op, a function of a [4, 6] tensor that uses it in the ways that differ."""


def sample(dtype, rng):
    if dtype in INTEGERS:
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, SHAPE, dtype, endpoint=True)
    return rng.random(SHAPE) < 0.5 if dtype == "bool" else rng.normal(0, 3, SHAPE).astype(dtype)


def assert_alike(ours, theirs, name):
    theirs = theirs.numpy()
    assert (name, ours.shape, ours.dtype) == (name, theirs.shape, theirs.dtype)
    if ours.dtype.kind == "f":
        tolerance = {2: 3e-2, 4: 2e-5, 8: 1e-9}[ours.itemsize]
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=name)
    else:
        np.testing.assert_array_equal(ours, theirs, name)


LAYERS = [
    *(tf.tanh, tf.sigmoid, tf.abs, tf.floor, tf.sign, tf.sin, tf.square, tf.exp, tf.math.log),
    *(tf.nn.relu, tf.nn.relu6, tf.nn.selu, tf.nn.silu, tf.nn.elu, tf.nn.gelu, tf.nn.softmax),
    lambda x: x - tf.reduce_mean(x, 0),
    lambda x: x / tf.reduce_max(x, 1, keepdims=True),
    lambda x: tf.cumsum(x, 1, reverse=True),
    lambda x: tf.pad(x[1:, :-2], [[0, 1], [1, 1]], "REFLECT"),
    lambda x: tf.nn.max_pool1d(x[None], 3, 1, "SAME")[0],
    lambda x: tf.nn.avg_pool1d(x[None], 2, 1, "SAME")[0],
    lambda x: tf.one_hot(tf.argmax(x, 1), 6),
    lambda x: tf.gather(x, tf.argmin(x, 0), axis=1),
    lambda x: tf.concat(tf.split(x, 2, 1)[::-1], 1),
    lambda x: x + tf.cast(tf.reduce_mean(tf.cast(x > 0, tf.int32) * -5, 0), tf.float32),
    lambda x: x + tf.cast(tf.reduce_sum(tf.cast(x > 0, tf.uint8) * 99, 0), tf.float32),
]
JOINS = [tf.add, tf.subtract, tf.multiply, tf.maximum, lambda x, y: tf.where(x > y, y, -x)]


def random_graph(rng):
    """Steps that each read two earlier tensors. The first are an input, weights and a constant."""
    matrix, bias = (tf.Variable(rng.normal(size=s), dtype="float32") for s in ((6, 6), (6,)))
    weights = tf.Variable(sample("float32", rng))
    constant = sample("float32", rng)
    choices = [
        *(lambda x, _, layer=layer: layer(x) for layer in LAYERS),
        *JOINS * 3,
        *[lambda x, _: tf.nn.bias_add(x @ matrix, bias)] * 4,
    ]
    steps, probes = [], [tf.ones(SHAPE), tf.ones(SHAPE), tf.constant(constant)]
    while len(steps) < 10:
        step, (i, j) = choices[rng.integers(len(choices))], rng.integers(len(probes), size=2)
        # A constant NaN would reach the ops as it is, and the check rightly refuses its argmax.
        if np.isfinite(probe := step(probes[i], probes[j])).all():
            steps.append((step, i, j))
            probes.append(probe)

    def run(x):
        tensors = [x, tf.identity(weights), tf.constant(constant)]
        for step, i, j in steps:
            tensors.append(step(tensors[i], tensors[j]))
        return tensors

    return run, steps
