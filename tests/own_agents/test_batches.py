"""`Replay.batches`."""

import numpy as np
import pytest

import berus
from berus import adders, replay, testing


def filled(count, **table):
    items = [
        {"x": np.float64([n, n]), "n": np.int32(n), "pixel": np.uint8(n)} for n in range(count)
    ]
    return replay.make_replay(replay.Table(max_size=100, **table), seed=0, prefill=items)


def test_it_draws_ahead_as_far_as_the_table_allows_and_loses_nothing():
    tables = filled(9, sampler="fifo", max_times_sampled=1)
    batches = tables.batches(2)
    assert tables.size() == 9
    assert (next(batches).data["n"].tolist(), tables.size()) == ([0, 1], 3)
    assert [next(batches).data["n"].tolist() for _ in range(2)] == [[2, 3], [4, 5]]
    assert (batches.ready(), tables.can_sample(2)) == (True, False)
    assert (next(batches).data["n"].tolist(), batches.ready()) == ([6, 7], False)


def test_a_seed_fixes_the_batches():
    batches, tables = filled(50).batches(4), filled(50)
    for _ in range(5):
        assert next(batches).data["n"].tolist() == tables.sample(4).data["n"].tolist()


def test_weights_undo_the_priorities():
    tables = filled(2, sampler="prioritized")
    info, data = tables.sample(50)
    tables.update_priorities(info.key, 1 + 3 * data["n"])
    batch = next(tables.batches(50))
    assert set(zip(batch.data["n"].tolist(), batch.weights.tolist(), strict=True)) == {
        (0, 1),
        (1, 0.5),
    }


def test_pytorch_gets_its_own_dtypes_and_a_mask():
    torch = pytest.importorskip("torch")
    batch = next(filled(3, sampler="lifo").batches(1, device=torch.device("cpu")))
    assert {name: (x.dtype, x.tolist()) for name, x in batch.data.items()} == {
        "n": (torch.int64, [2]),
        "pixel": (torch.uint8, [2]),
        "x": (torch.float32, [[2, 2]]),
    }
    assert (batch.weights.dtype, batch.info.key.dtype) == (torch.float32, np.uint64)

    tables = replay.make_replay(replay.Table.queue())
    adder = adders.EpisodeAdder(tables, 10)
    for length in 1, 2:
        testing.make_episode(length).feed(adder)
    mask = next(tables.batches(2).to(torch.device("meta"))).mask
    assert (mask.device.type, mask.dtype, mask.shape) == ("meta", torch.bool, (2, 3))


def test_jax_gets_arrays_on_its_device():
    jax = pytest.importorskip("jax")
    batch = next(filled(3, sampler="lifo").batches(1, device=jax.devices()[0]))
    assert (batch.data["x"].tolist(), batch.data["x"].devices()) == ([[2, 2]], {jax.devices()[0]})
    assert batch.info.key.dtype == np.uint64


def test_a_device_as_text_is_refused():
    with pytest.raises(berus.UsageError, match=r"device is 'cuda', but .* torch.device"):
        filled(1).batches(1, device="cuda")
