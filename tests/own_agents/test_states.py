"""What a user's `save()` may return. Each value goes through a file, to another object."""

import collections
import dataclasses
import enum
import functools
import random
import types
from typing import NamedTuple

import numpy as np
import pytest

import berus
from berus.agents.runtime.encoded_states import for_fine_tuning
from berus.agents.runtime.state_codec import StateCodec
from berus.files import Format
from berus.state_files import read_state, write_state


@pytest.fixture
def through_a_file(tmp_path):
    def go(state, fresh=None):
        """`fresh` is the state of a new object, on both sides. By default, it is like `state`."""
        template = (lambda: state) if fresh is None else fresh
        write_state(tmp_path / "s", Format("s", 1), StateCodec("state", template).encode(state))
        return StateCodec("state", template).decode(read_state(tmp_path / "s", Format("s", 1)))

    return go


class Moments(NamedTuple):
    mu: object
    nu: object = None


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    moments: Moments
    count: int = dataclasses.field(init=False, default=3)


@dataclasses.dataclass
class Doubling:
    size: int

    def __post_init__(self):
        self.size *= 2


class Phase(enum.IntEnum):
    WARM, COLD = 1, 2


class Options(dict):
    pass


VALUES = [
    Moments(np.float32([1, 2]), {"a": [Moments(1.5)]}),
    Slotted(Moments(b"\0")),
    Doubling(2),
    {Phase.COLD: Phase.WARM, (1, Moments(2)): frozenset({3})},
    collections.OrderedDict(b=1, a=2),
    collections.defaultdict(list, a=[1]),
    collections.Counter("aab"),
    collections.deque([Moments(1)], maxlen=3),
    types.SimpleNamespace(a={1, 2}),
    types.MappingProxyType({"a": 1}),
    Options(a=1 + 2j),
    {"__berus__": "torch", "tuple": ()},
    [np.tanh, functools.partial(max, 1), np.dtype("int8"), Moments],
    functools.reduce(lambda inner, _: collections.OrderedDict(a=inner), range(31), 0),
]


@pytest.mark.parametrize("state", VALUES, ids=lambda state: type(state).__name__)
def test_a_value_comes_back_as_it_went_in(through_a_file, state):
    back = through_a_file(state)
    assert (type(back), repr(back)) == (type(state), repr(state))


def test_classes_are_found_that_a_new_object_has_not_used_yet(through_a_file):
    local = collections.namedtuple("Local", "x y")
    back = through_a_file([local(1, 2), Slotted(Moments(0)), Phase.COLD], fresh=list)
    assert list(map(type, back)) == [local, Slotted, Phase]


def test_a_class_or_a_function_is_that_of_the_object_which_is_restored():
    def state_of_a_new_object(result):
        local = collections.namedtuple("Local", "act table")
        return local(lambda: result, collections.defaultdict(lambda: result))

    old, new = state_of_a_new_object("old"), state_of_a_new_object("new")
    state_of_a_new_object("newest")
    old.table["seen"] = 1
    back = StateCodec("state", lambda: new).decode(StateCodec("state", lambda: old).encode(old))
    assert (type(back), back.act(), back.table["seen"], back.table[0]) == (
        type(new),
        "new",
        1,
        "new",
    )


def test_a_nested_defaultdict_keeps_its_factories(through_a_file):
    def fresh():
        return collections.defaultdict(lambda: collections.defaultdict(lambda: 7))

    state = fresh()
    state["a"]["b"] += 1
    back = through_a_file(state, fresh)
    assert (back["a"]["b"], back["a"]["c"], back["d"]["e"]) == (8, 7, 7)


def test_generators_go_on_where_they_were(through_a_file):
    state = [np.random.default_rng(1), np.random.Generator(np.random.Philox(2))]
    state += [np.random.RandomState(3), random.Random(4)]

    def draw(first, second, legacy, python):
        child = first.spawn(1)[0]
        return first.random(), child.random(), second.random(), legacy.randn(), python.gauss(0, 1)

    draw(*state)
    back = through_a_file(state)
    assert draw(*back) == draw(*state)


def test_bfloat16_keeps_its_dtype(through_a_file):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    array, scalar = through_a_file((np.array([[1.5, -3e38]], bfloat16).T, bfloat16(0.25)))
    assert (array.dtype, array.astype(float).tolist()) == (
        bfloat16,
        [[1.5], [-3.00405527047391e38]],
    )
    assert (type(scalar), scalar) == (bfloat16, 0.25)


def test_the_encoded_state_shares_no_memory():
    codec, array = StateCodec("state", list), np.zeros(2)
    encoded = codec.encode([array])
    array += 1
    codec.decode(encoded)[0] += 2
    assert encoded[0].tolist() == [0, 0]


class Picky(tuple):
    def __new__(cls, first, second):
        return super().__new__(cls, (first, second))


class Doubled(dict):
    def __setitem__(self, key, value):
        super().__setitem__(key, 2 * value)


CIRCLE = []
CIRCLE.append(CIRCLE)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (Moments({"a": object()}), r"state.mu\['a'\]: a object cannot come back"),
        (np.array([None]), "a ndarray cannot come back"),
        (np.ma.masked_array([1], [True]), "a MaskedArray cannot come back"),
        (CIRCLE, "nested over 32 levels deep, or holds itself"),
        ([lambda: 0], r"state\[0\]: <lambda> was not in the state at first"),
        (Picky(1, 2), "a Picky that cannot be made again"),
        ({"a": Doubled(b=1)}, r"state\['a'\].*would come back as something else"),
    ],
    ids=range(7),
)
def test_what_cannot_come_back_is_refused_by_its_path(through_a_file, state, message):
    with pytest.raises(berus.UsageError, match=message):
        through_a_file(state, fresh=list)


def test_a_file_cannot_have_just_any_class_made():
    node = {"__berus__": "object", "class": "subprocess:Popen", "content": ["true"]}
    with pytest.raises(berus.UsageError, match="Popen of the module subprocess, which is not"):
        StateCodec("state", list).decode(node)


def test_a_named_tuple_whose_fields_were_edited_is_refused():
    encoded = StateCodec("state", list).encode(Moments(1, 2))
    encoded["class"] = encoded["class"].replace("mu nu", "nu mu")
    with pytest.raises(berus.UsageError, match=r"Moments .* has other fields now"):
        StateCodec("state", lambda: Moments(0)).decode(encoded)


def test_tensorflow_values_come_back_as_such(through_a_file):
    tf = pytest.importorskip("tensorflow")
    tensor, variable = through_a_file([tf.ones(2, tf.bfloat16), tf.Variable(3, trainable=False)])
    assert (tensor.dtype, tensor.numpy().tolist()) == (tf.bfloat16, [1, 1])
    assert (variable.assign_add(1).numpy(), variable.trainable) == (4, False)


def test_pytorch_modules_and_optimisers_go_on_bit_for_bit(through_a_file):
    torch = pytest.importorskip("torch")

    class Trainer:
        def __init__(self, seed):
            self.rng = torch.Generator().manual_seed(seed)
            layers = torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4)
            self.parts = [network := torch.nn.Sequential(*layers).bfloat16()]
            self.parts += [optimizer := torch.optim.AdamW(network.parameters(), 0.1)]
            self.parts += [torch.optim.lr_scheduler.MultiStepLR(optimizer, [4])]

        def step(self):
            network, optimizer, schedule = self.parts
            optimizer.zero_grad()
            output = network(torch.randn(5, 3, generator=self.rng).bfloat16())
            output[0].sum().backward()
            optimizer.step(), schedule.step()
            return output.tolist()

        def save(self):
            return [part.state_dict() for part in self.parts], self.rng

    old, new = Trainer(0), Trainer(1)
    old.step(), old.step()
    states, new.rng = through_a_file(old.save(), new.save)
    assert states[0]._metadata == old.save()[0][0]._metadata
    for part, state in zip(new.parts, states, strict=True):
        part.load_state_dict(state)
    assert [new.step() for _ in range(4)] == [old.step() for _ in range(4)]

    values = [torch.nn.Parameter(torch.ones(2)), torch.tensor(1.5, requires_grad=True)]
    values += [torch.eye(2).bfloat16().T, torch.tensor(2.0).bfloat16(), torch.Size([2]), torch.half]
    assert repr(through_a_file(values)) == repr(values)
    with pytest.raises(berus.UsageError, match=r"a Sequential .* Return its state_dict\(\)"):
        through_a_file(old.parts[0])


def test_a_tensor_from_a_device_that_is_not_here_goes_to_the_cpu():
    torch = pytest.importorskip("torch")
    codec = StateCodec("state", list)
    assert codec.decode({**codec.encode(torch.ones(1)), "device": "cuda:99"}).device.type == "cpu"


def test_jax_arrays_keys_and_optax_states(through_a_file):
    jax, optax = pytest.importorskip("jax"), pytest.importorskip("optax")
    jnp, params = jax.numpy, {"w": jax.numpy.ones(2, "bfloat16")}
    optimizer = optax.chain(optax.clip(1), optax.inject_hyperparams(optax.adam)(0.1))
    keys = jax.random.split(jax.random.key(1)), jax.random.key(2, impl="rbg"), jax.random.PRNGKey(3)
    state = (
        optimizer.update(params, optimizer.init(params))[1],
        keys,
        jnp.full(2, 0.5),
        jnp.array(1),
    )
    back = through_a_file(state)
    assert jax.tree.structure(back) == jax.tree.structure(state)
    assert repr(back) == repr(state)
    assert (back[2] * params["w"]).dtype == "bfloat16"


def test_flax_states_get_their_functions_from_the_new_object(through_a_file):
    jax, optax = pytest.importorskip("jax"), pytest.importorskip("optax")
    flax = pytest.importorskip("flax")
    from flax import nnx
    from flax.training.train_state import TrainState

    network, x = flax.linen.Dense(2), np.ones((1, 3))

    def make(seed):
        params = flax.core.freeze(network.init(jax.random.key(seed), x))
        return TrainState.create(apply_fn=network.apply, params=params, tx=optax.adam(0.1))

    def step(state):
        return state.apply_gradients(
            grads=jax.grad(lambda p: state.apply_fn(p, x).sum())(state.params)
        )

    old, new = make(0), make(1)
    encoded = StateCodec("state", lambda: old).encode(step(old))
    back = StateCodec("state", lambda: new).decode(encoded)
    assert (back.tx, back.step, type(back.params)) == (new.tx, 1, flax.core.FrozenDict)
    assert repr(step(back).params) == repr(step(step(old)).params)

    assert repr(through_a_file([old.params], fresh=list)) == repr([old.params])

    old, new = (nnx.Linear(3, 2, rngs=nnx.Rngs(seed)) for seed in (0, 1))
    nnx.update(new, through_a_file(nnx.state(old), lambda: nnx.state(new)))
    assert new(x).tolist() == old(x).tolist()


def test_fine_tuning_keeps_the_weights_and_starts_the_rest_anew():
    torch = pytest.importorskip("torch")

    def state(seed, rate, width=2):
        network = torch.nn.Linear(1, width)
        optimizer = torch.optim.Adam(network.parameters(), rate)
        parts = network.state_dict(), optimizer.state_dict(), np.random.default_rng(seed)
        return network, StateCodec("state", list).encode(parts)

    network, saved = state(0, 0.1)
    merged = for_fine_tuning(saved, state(1, 0.2)[1], "state")
    weights, optimizer, rng = StateCodec("state", list).decode(merged)
    assert weights["weight"].tolist() == network.weight.tolist()
    assert optimizer["param_groups"][0]["lr"] == 0.2
    assert rng.random() == np.random.default_rng(1).random()
    with pytest.raises(berus.UsageError, match=r"shape \(2, 1\) there, and \(3, 1\) here"):
        for_fine_tuning(saved, state(1, 0.2, 3)[1], "state")


def test_what_a_new_object_would_lack_is_refused_as_soon_as_it_is_saved():
    state = []
    codec = StateCodec("state", lambda: state)
    assert codec.encode(state) == []
    for late, message in (print, "was not in the state at first"), (Picky(1, 2), "made again"):
        state[:] = [late]
        with pytest.raises(berus.UsageError, match=message):
            codec.encode(state)


def test_fine_tuning_is_not_misled_by_the_names_of_counters():
    saved = {"weights": 1, "last_epoch": 2, "param_groups": 3}
    assert for_fine_tuning(saved, dict.fromkeys(saved, 0), "state") == saved


def test_fine_tuning_starts_an_nnx_optimiser_anew():
    nnx, optax = pytest.importorskip("flax.nnx"), pytest.importorskip("optax")

    def make(seed):
        model = nnx.Linear(1, 1, rngs=nnx.Rngs(seed))
        return model, nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)

    old, new = make(0), make(1)
    old[1].update(old[0], nnx.state(old[0]))
    codec = StateCodec("state", lambda: nnx.state(new))
    merged = for_fine_tuning(codec.encode(nnx.state(old)), codec.encode(nnx.state(new)), "state")
    nnx.update(new, codec.decode(merged))
    assert new[0].kernel[...] == old[0].kernel[...]
    assert [x[1].opt_state[0].count[...] for x in (old, new)] == [1, 0]
