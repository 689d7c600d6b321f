"""Updates in berus's machine code against TensorFlow's own kernels."""

import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf
import tree
from op_uses import USES, assert_alike, raw, sample

import berus
from berus.agents.runtime import jit, registry
from berus.agents.runtime.native import learning_ops
from berus.agents.runtime.native.function import NativeFunction, NativeUpdate
from berus.agents.runtime.random_ops import Seeds
from berus.errors import Unsupported
from tests.agents.test_native_kernels import STEPS, whole_numbers
from tests.agents.test_native_policy import WITHOUT_KERNELS

X = sample("float32", np.random.default_rng(0))


def traced(function, *arrays):
    flat = tf.function(lambda *x: tree.flatten(function(*x)), autograph=False, jit_compile=True)
    return flat.get_concrete_function(*(tf.TensorSpec(x.shape, x.dtype) for x in arrays))


def assert_as_in_tensorflow(function, *arrays, name=""):
    ours = native_of(traced(function, *arrays))(arrays)
    for x, y in zip(ours, tree.flatten(function(*map(tf.constant, arrays))), strict=True):
        assert_alike(x, y, name)


def native_of(concrete):
    return NativeFunction(NativeUpdate(concrete, concrete.variables), concrete.variables)


def compiled(function):
    return jit.Compiled(function, Seeds(tf.zeros([], tf.int64)))


def gradient_of(use):
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            results = [y for y in tree.flatten(use(x)) if y.dtype == x.dtype]
            total = sum((tf.reduce_sum(tf.sin(y)) for y in results), tf.reduce_sum(x))
        return tf.convert_to_tensor(tape.gradient(total, x))

    return gradient


def seed_of(x):
    return tf.cast(x[0, :2] * 1e8, tf.int64) * [1, 2**20]


def scanned(x):
    return tf.scan(lambda total, row: tf.tanh(total * row + x[0]), x, tf.ones([6]))


LEARNING_USES = {
    "BiasAddGrad": gradient_of(USES["BiasAdd"]),
    "CheckNumerics": USES["CheckNumerics"],
    "DivNoNan": lambda x: tf.math.divide_no_nan(x, tf.nn.relu(x[::-1])),
    "EluGrad": lambda x: raw.EluGrad(gradients=x[::-1], outputs=tf.nn.elu(x)),
    "Expm1": tf.math.expm1,
    "FloorDiv": lambda x: [x // x[0], tf.cast(9 * x, tf.int32) // -4],
    "FloorMod": lambda x: [x % x[0], tf.cast(9 * x, tf.int64) % 4],
    "GatherV2": lambda x: tf.gather(x, tf.argmax(x, 1), axis=1, batch_dims=1),
    "Invert": lambda x: tf.bitwise.invert(tf.cast(x, tf.int64)),
    "IsFinite": lambda x: tf.math.is_finite(tf.math.log(tf.floor(x))),
    "IsNan": lambda x: tf.math.is_nan(tf.math.log(x)),
    "MulNoNan": lambda x: tf.math.multiply_no_nan(tf.math.log(x), tf.nn.relu(x)),
    "Qr": lambda x: tf.linalg.qr(x),
    "Reciprocal": tf.math.reciprocal,
    "ReverseV2": lambda x: [tf.reverse(x, axes) for axes in ([0], [-1], [0, 1])],
    "Roll": lambda x: [tf.roll(x, 1, 0), tf.roll(x, [-9, 2], [1, 0]), tf.roll(x, 0, 1)],
    "Select": lambda x: [raw.Select(condition=c > 0, x=x, y=-x) for c in (x, x[:, 0], x[0, 0])],
    "SelfAdjointEigV2": lambda x: tf.linalg.eigh(x[:, :4]),
    "Slice": lambda x: tf.slice(x, [1, 2], [2, -1]),
    "SoftplusGrad": lambda x: raw.SoftplusGrad(gradients=x[::-1], features=x),
    "StatelessRandomGetKeyCounter": lambda x: [
        raw.StatelessRandomGetKeyCounter(seed=s) for s in (seed_of(x), tf.cast(x[1, :2], tf.int32))
    ],
    "StatelessRandomNormalV2": lambda x: tf.random.stateless_normal([7, 333], seed_of(x)),
    "StatelessRandomUniformV2": lambda x: [
        tf.random.stateless_uniform(shape, seed_of(x)) for shape in ([], [3], [5, 999])
    ],
    "StridedSliceGrad": gradient_of(USES["StridedSlice"]),
    "TopKV2": lambda x: tf.argsort(x),
    "UnsortedSegmentSum": lambda x: [
        tf.math.unsorted_segment_sum(tf.tile(x, [1, width]), [2, -1, 0, 2], 3) for width in (1, 7)
    ],
    **{
        f"{name}Grad": gradient_of(USES[name])
        for name in ("LeakyRelu", "Relu", "Rsqrt", "Sigmoid", "Sqrt", "Tanh")
    },
    **{name: gradient_of(scanned) for name in ("EmptyTensorList", "TensorListElementShape")},
    **{
        f"TensorList{name}": scanned
        for name in ("FromTensor", "GetItem", "Reserve", "SetItem", "Stack")
    },
    **{f"TensorList{name}": gradient_of(scanned) for name in ("Length", "PopBack", "PushBack")},
}


def test_every_op_of_learning_gives_what_tensorflow_gives():
    known = {*learning_ops.PLAIN, *learning_ops.CONFIGURED, *learning_ops.IN_TENSORFLOW}
    assert set(LEARNING_USES) == known
    for name, use in LEARNING_USES.items():
        assert f'op: "{name}"' in str(traced(use, X).graph.as_graph_def()), name
        assert_as_in_tensorflow(use, X, name=name)


@pytest.mark.long
def test_every_op_of_a_policy_and_its_gradient():
    refused = set()
    for name in sorted(USES.keys() - WITHOUT_KERNELS):
        assert_as_in_tensorflow(USES[name], X, name=name)
        try:
            assert_as_in_tensorflow(gradient_of(USES[name]), X / 3, name=f"{name}'s gradient")
        except Unsupported:
            refused.add(name)
    assert refused == {"Prod", "Relu6", "Selu"}


def test_branches_and_loops_of_any_length():
    def function(x, count):
        def turn(i, a, b):
            return i + 1, b, tf.cond(i % 2 == 0, lambda: a + b[::-1], lambda: a[::-1])

        return tf.while_loop(lambda i, *_: i < count, turn, (0, x, x * x))

    for count in 0, 1, 5:
        assert_as_in_tensorflow(function, X, np.array(count, np.int32))


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(x, marks=pytest.mark.long) for x in range(1, 12))]
)
def test_random_programs_with_variables_and_nested_loops(seed):
    """They test that nothing is overwritten while it is still needed."""
    rng, shape = np.random.default_rng(seed), [(3, 9, 41), (2, 3, 5)][seed % 2]
    steps = [
        lambda x, y: x,
        lambda x, y: (x + y) % 7,
        lambda x, y: tf.clip_by_value(x * y - 1, -9, 9),
        lambda x, y: tf.where(x > y, x, -y),
        lambda x, y: tf.maximum(-x, y[:, :1]),
        *(STEPS[at] for at in (7, 8)),
        lambda x, y: tf.concat([y[..., 1:], x[..., :1]], -1),
    ]
    start = [whole_numbers(rng, *shape) for _ in range(4)]
    variables = [tf.Variable(x) for x in start[1:]]

    def planned(depth):
        kinds = rng.choice(["step", "read", "assign", "loop"], 9, p=[0.4, 0.2, 0.25, 0.15])
        return [
            (k, rng.integers(99, size=4), planned(depth - 1) if k == "loop" and depth else None)
            for k in kinds
        ]

    def run(plan, values):
        for kind, (n, *choices), inner in plan:
            x, y, z = (values[-1 - at % min(len(values), 5)] for at in choices)
            if kind == "read":
                values.append(tf.identity(variables[n % 3]))
            elif kind == "assign":
                variables[n % 3].assign(x)
            elif inner:
                values += tf.while_loop(
                    lambda i, *_, n=n: i < n % 4,
                    lambda i, a, b, z=z, inner=inner: (i + 1, *run(inner, [z, a, b])[-3::2]),
                    (0, x, y),
                )[1:]
            else:
                values.append(steps[n % len(steps)](x, y))
        return values

    for plan in [planned(2) for _ in range(4)]:
        native = native_of(traced(lambda x, plan=plan: run(plan, [x])[-2:], start[0]))
        sides = []
        for call in native, lambda x, plan=plan: run(plan, [tf.constant(*x)])[-2:]:
            tree.map_structure(lambda v, x: v.assign(x), variables, start[1:])
            results = [*call(start[:1]), *call(start[1:2]), *variables]
            sides.append([np.array(tf.identity(x)) for x in results])
        np.testing.assert_array_equal(*sides)


def test_variables_can_be_read_copied_and_assigned_between_calls():
    weights, count = tf.Variable(np.ones(64, np.float32)), tf.Variable(0)
    step = compiled(lambda x: [weights.assign(weights * x)[0], count.assign_add(1)])
    assert step([np.float32(2)]) == [2, 1]
    value, snapshot = weights.value(), tf.Variable(weights)
    assert step([np.float32(3)]) == [6, 2]
    weights.assign(weights + 1)
    assert step([np.float32(2)]) == [14, 3]
    assert step.native
    assert [x.numpy()[-1] for x in (value, snapshot, weights)] == [2, 2, 14]


def test_a_call_that_fails_changes_nothing_before_xla_takes_it():
    count = tf.Variable(0.0)
    step = compiled(lambda at: [count.assign_add(1), tf.gather([5.0, 6.0], at)])
    assert [step([np.int32(at)]) for at in (0, 7, 0)] == [[1, 5], [2, 6], [3, 5]]
    assert step.native


def test_an_unknown_op_that_changes_a_variable_is_left_to_xla():
    table = tf.Variable([1.0, 2.0])

    def update(x):
        raw.ResourceScatterAdd(resource=table.handle, indices=[1], updates=x[None])
        return [x]

    (step := compiled(update))([np.float32(5)])
    assert step.native is None
    assert table.numpy().tolist() == [1, 7]


def test_sonnets_layers_and_their_gradients():
    tf.random.set_seed(0)
    core = snt.GRU(5)
    layers = [snt.Linear(16), snt.LayerNorm(-1, True, True)]

    def network(x):
        states, _ = snt.dynamic_unroll(core, x[:, None], core.initial_state(1))
        return snt.Sequential(layers)(states)

    network(tf.constant(X))
    assert_as_in_tensorflow(network, X)
    assert_as_in_tensorflow(gradient_of(network), X)


class Compared(BaseException):
    pass


def without_xla(concrete):
    graph = concrete.graph.as_graph_def()
    functions = graph.library.function
    for node in (
        *graph.node,
        *functions,
        *(x for function in functions for x in function.node_def),
    ):
        node.attr.pop("_XlaMustCompile", None)

    def run(*inputs):
        feeds = zip(concrete.inputs, (*inputs, *concrete.captured_inputs), strict=True)
        outputs = [x.name for x in concrete.outputs]
        return tf.graph_util.import_graph_def(
            graph, {x.name: tf.identity(y) for x, y in feeds}, outputs
        )

    return tf.function(run, autograph=False)


@pytest.mark.parametrize("exponent", [0.0, 1.0, 2.0, 3.0, [[2.0], [2.0]], [[1.0], [2.0]]])
def test_constant_powers_and_their_gradients(exponent):
    def power(x):
        return x[0] ** tf.constant(exponent)

    assert_as_in_tensorflow(power, X)
    assert_as_in_tensorflow(gradient_of(power), X)


LEARNERS = sorted(set(registry.BUILT_IN) - {"random", "sarsa_lambda", "pwil", "pwil_ddpg", "ucb"})


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "on_pendulum"), [*((x, False) for x in LEARNERS), ("generalist", True), ("ppo", True)]
)
def test_each_agents_first_updates_are_tensorflows(name, on_pendulum, monkeypatch):
    usual = jit.Compiled._run

    def compare(self, bundles):
        variables = self._concrete.variables
        before = [variable.numpy() for variable in variables]
        assert self.native
        ours = [*usual(self, bundles), *(variable.numpy() for variable in variables)]
        if all(map(np.array_equal, before, ours[-len(before) :])):
            return ours[: -len(before)]  # It is the priority of an item.
        for variable, value in zip(variables, before, strict=True):
            variable.assign(value)
        theirs = [*without_xla(self._concrete)(*bundles), *variables]
        for x, y in zip(ours, theirs, strict=True):
            # Adam's first step has one size, even for a gradient that is only rounding.
            is_weight = getattr(y, "trainable", False) and name == "generalist"
            if not is_weight and isinstance(y, tf.Variable):
                np.testing.assert_allclose(
                    x, y.numpy(), 0, 1e-3 * np.abs(y).max(initial=0) + 1e-7, y.name
                )
        raise Compared

    monkeypatch.setattr(jit.Compiled, "_run", compare)
    kind = registry.load_definition(name)
    is_discrete = "discrete" in kind.action_kinds and not on_pendulum
    environment = berus.environments.load("gym:CartPole-v1" if is_discrete else "gym:Pendulum-v1")
    # Over many updates, rounding would grow: it can put a ReLU on its other side.
    fuses = hasattr(kind.Config, "fused_updates")
    config = {"fused_updates": 1 if name == "generalist" else 2} if fuses else {}
    with berus.agents.make_agent(name, berus.make_environment_spec(environment), config) as agent:
        loop = berus.EnvironmentLoop(environment, agent, logger=berus.loggers.NoOpLogger())
        with pytest.raises(Compared):
            loop.run(num_steps=5000)
