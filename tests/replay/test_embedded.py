"""What only the embedded back end promises: seeds, and each observation stored once."""

import gc
import tracemalloc

import dm_env
import numpy as np
import pytest
import tree

from berus import adders, specs
from berus.replay import Table, make_replay

ORDERS = {
    "fifo": lambda item: item.age,
    "lifo": lambda item: -item.age,
    "min_priority": lambda item: (item.priority, item.changed),
    "max_priority": lambda item: (-item.priority, item.changed),
}


@pytest.mark.parametrize("sampler", ["uniform", "prioritized"])
def test_a_seed_fixes_every_draw(feeder, sampler):
    def draws(seed):
        replay = make_replay(Table(max_size=30, sampler=sampler, remover="uniform"), seed=seed)
        feeder(replay)(range(100), range(100))
        return [leaf.tolist() for leaf in tree.flatten(replay.sample(50))]

    assert draws(3) == draws(3) != draws(4)
    assert draws(None) != draws(None)


class Item:
    def __init__(self, data, priority, time):
        self.data, self.priority, self.age, self.changed = data, priority, time, time
        self.key, self.draws = None, 0


class Model:
    """A table as a plain list of whole items."""

    def __init__(self, table):
        self.table, self.items, self.time = table, [], 0

    def insert(self, data, priority):
        self.time += 1
        self.items.append(Item(data, priority, self.time))
        if len(self.items) > self.table.max_size:
            self.items.remove(min(self.items, key=ORDERS[self.table.remover]))

    def check(self, sample):
        """Follows a batch that the real table drew. Returns its items."""
        drawn = []
        for row, (key, probability, size, priority) in enumerate(zip(*sample.info, strict=True)):
            length = sample.mask[row].sum() if hasattr(sample, "mask") else None
            leaves = [leaf[row] for leaf in tree.flatten(sample.data)]
            if length is not None:
                assert not any(leaf[length:].any() for leaf in leaves)
                leaves = [leaf[:length] for leaf in leaves]
            (item,) = [item for item in self.items if item.data == fingerprint(leaves)]
            assert item.key in (None, key)
            assert (size, priority) == (len(self.items), item.priority)
            if self.table.sampler in ORDERS:
                assert item is min(self.items, key=ORDERS[self.table.sampler])
            else:
                total = sum(other.priority for other in self.items)
                weighted = self.table.sampler == "prioritized" and total
                assert probability == pytest.approx(priority / total if weighted else 1 / size)
                assert probability > 0
            item.key, item.draws = key, item.draws + 1
            if item.draws == self.table.max_times_sampled:
                self.items.remove(item)
            drawn.append(item)
        return drawn

    def mutate(self, updates, deletes):
        self.items = [item for item in self.items if item not in deletes]
        for item, priority in updates.items():
            self.time += 1
            item.priority, item.changed = priority, self.time


def fingerprint(leaves):
    return [np.asarray(leaf).tobytes() for leaf in leaves]


@pytest.mark.parametrize("seed", range(24))
def test_against_a_list_under_heavy_eviction(seed, tmp_path):
    rng = np.random.default_rng(seed)
    tables = [
        Table(
            name,
            max_size=int(rng.integers(1, 12)),
            sampler=str(rng.choice([*ORDERS, "uniform", "prioritized"])),
            remover=str(rng.choice(list(ORDERS))),
            max_times_sampled=int(rng.choice([0, 0, 1, 3])),
        )
        for name in ("a", "b", "sequences")
    ]
    replay, models = make_replay(tables, seed=seed), {t.name: Model(t) for t in tables}

    def priority_fn(name):
        def rate(item):
            priority = int(rng.integers(4))
            models[name].insert(fingerprint(tree.flatten(item)), priority)
            return priority

        return rate

    def observe(number):  # Large, so that the pool keeps few spare rows and frees them often.
        return {"frame": np.full(8192, number, np.int64), "number": number}

    def play(steps, first):
        transitions = adders.NStepTransitionAdder(
            replay, int(rng.integers(1, 9)), 0.9, priority_fns={n: priority_fn(n) for n in "ab"}
        )
        sequences = adders.SequenceAdder(
            replay,
            *rng.integers(1, 6, 2),
            end_of_episode_behavior="TRUNCATE",
            priority_fns={"sequences": priority_fn("sequences")},
        )
        adder, seen, running = adders.ForkingAdder([transitions, sequences]), [], False
        for number in range(first, first + steps):
            if not running:
                adder.add_first(dm_env.restart(observe(-number)))
            running = rng.random() > 0.1
            step = dm_env.transition if running else dm_env.termination
            adder.add(number, step(rng.random(), observe(number)))
            name, count = str(rng.choice(list(models))), int(rng.integers(1, 4))
            assert replay.size(name) == len(models[name].items)
            if replay.can_sample(count, name):
                seen += [(name, item) for item in models[name].check(replay.sample(count, name))]
            known = [item for table, item in seen[-20:] if table == name]
            updates = {item: int(rng.integers(4)) for item in known if rng.random() < 0.2}
            deletes = [item for item in known if rng.random() < 0.05]
            replay.mutate_priorities(
                name, {item.key: p for item, p in updates.items()}, [item.key for item in deletes]
            )
            models[name].mutate(updates, deletes)

    play(100, first=1)
    replay.save(tmp_path / "replay")
    replay = make_replay(tables, restore=tmp_path / "replay")
    play(50, first=1000)


FRAME = np.ones((84, 84), np.uint8)
SCALAR = specs.Array((), np.float32)
FRAMES = specs.EnvironmentSpec(specs.Array(FRAME.shape, FRAME.dtype), SCALAR, SCALAR, SCALAR)


@pytest.fixture
def allocated():
    """The bytes that Python and NumPy hold now, and the most that they held since the last call."""

    def measure():
        now_and_peak = tracemalloc.get_traced_memory()
        tracemalloc.reset_peak()
        return now_and_peak

    gc.collect()
    tracemalloc.start()
    yield measure
    tracemalloc.stop()


@pytest.fixture(params=["5-step transitions", "sequences of 20 with period 10"])
def filler(request):
    """Makes a table that spans `frames` frames, and a function that adds as many to it."""

    def make(frames):
        if "transitions" in request.param:
            adder = adders.NStepTransitionAdder(make_replay(Table(max_size=frames)), 5, 0.99)
        else:
            adder = adders.SequenceAdder(make_replay(Table(max_size=frames // 10)), 20, 10)
        adder.add_first(dm_env.restart(FRAME))

        def fill():
            for _ in range(frames):
                adder.add(0, dm_env.transition(0.0, FRAME))

        return fill

    return make


def test_each_frame_is_stored_once(allocated, filler):
    fill, raw = filler(2000), 2000 * FRAME.nbytes
    fill()
    fill()
    assert raw < allocated()[0] <= 1.2 * raw


@pytest.mark.long
def test_memory_stays_flat_over_50_capacities(allocated, filler):
    fill, sizes = filler(200), []
    for capacities in 5, 45:
        for _ in range(capacities):
            fill()
        gc.collect()  # Empties Python's own free lists.
        sizes.append(allocated()[0])
    assert sizes[1] <= 1.02 * sizes[0]


def test_sequences_share_frames_after_a_prefill(allocated, play):
    demonstrations = adders.ItemList()
    play(adders.SequenceAdder(demonstrations, 20, 20), 0, 5, lambda _: FRAME)
    table = Table(max_size=200, signature=adders.SequenceAdder.item_spec(FRAMES, (), 20))
    replay = make_replay(table, prefill=demonstrations.drain())
    play(adders.SequenceAdder(replay, 20, 5), 0, 1500, lambda _: FRAME)
    assert allocated()[0] <= 1.2 * 1000 * FRAME.nbytes


def test_saving_and_restoring_make_no_second_copy(allocated, play, tmp_path):
    replay = make_replay(Table(max_size=3000))
    play(adders.NStepTransitionAdder(replay, 1, 1.0), 0, 3000, lambda _: FRAME)
    held, _ = allocated()
    replay.save(tmp_path / "replay")
    assert allocated()[1] < 1.2 * held
    restored = make_replay(Table(max_size=3000), restore=tmp_path / "replay")
    assert allocated()[1] - held < 1.2 * held
    assert restored.size() == 3000
