"""Times adders and the embedded table against cpprb and against a plain Reverb writer.

    python benchmarks/replay_speed.py [cpprb] [reverb]

The first part needs cpprb, and the second the `reverb` extra. `make bench` runs both. Berus and
its peer take short turns, and each figure is the median over them, so a slow spell falls on both.
"""

import collections
import itertools
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import dm_env
import numpy as np

from berus import adders, specs
from berus.machine import silence_tensorflow
from berus.replay import DEFAULT_PRIORITY_TABLE, Table, make_replay

TURNS = 41
TURN_SECONDS = 0.03
CAPACITY = 100_000
EPISODE_STEPS = 200
EXPONENT = 0.6

OBSERVATION = np.ones(8, np.float32)
SCALAR = specs.Array((), np.float32)
SPEC = specs.EnvironmentSpec(
    specs.Array(OBSERVATION.shape, np.float32), specs.Array((), np.int32), SCALAR, SCALAR
)
SIGNATURE = adders.NStepTransitionAdder.item_spec(SPEC)

Work = Callable[[], Any]


class Race(NamedTuple):
    name: str
    ours: Work
    peer: Work
    target: float
    """The least ratio of our rate to the peer's."""
    per_call: int = 1


def episodes(adder: adders.Adder) -> Work:
    first, last = dm_env.restart(OBSERVATION), dm_env.termination(1.0, OBSERVATION)
    step = dm_env.transition(1.0, OBSERVATION)

    def play() -> None:
        adder.add_first(first)
        for _ in range(EPISODE_STEPS - 1):
            adder.add(1, step)
        adder.add(1, last)

    return play


def flushed_episodes(client: Any) -> Work:
    """Five-step transitions through a `TrajectoryWriter` that flushes each item."""
    writer = client.trajectory_writer(num_keep_alive_refs=6)
    step = {
        "observation": OBSERVATION,
        "action": np.int32(1),
        "reward": np.float32(1),
        "discount": np.float32(1),
    }

    def play() -> None:
        for count in range(1, EPISODE_STEPS + 1):
            writer.append(step)
            history, start = writer.history, -min(count, 6)
            item = [history[name][start] for name in step] + [history["observation"][-1]]
            writer.create_item(DEFAULT_PRIORITY_TABLE, 1.0, item)
            writer.flush()
        writer.end_episode()

    return play


def cpprb_episodes(buffer: Any) -> Work:
    def play() -> None:
        for _ in range(EPISODE_STEPS):
            buffer.add(obs=OBSERVATION, act=1, rew=1.0, done=0.0, next_obs=OBSERVATION)
        buffer.on_episode_end()

    return play


def against_reverb() -> Iterator[Race]:
    silence_tensorflow()
    import reverb

    def server(signature: Any, packed: bool = False) -> Any:
        return make_replay(Table(max_size=CAPACITY, signature=signature), "reverb", packed=packed)

    with server(None) as plain, server(SIGNATURE) as remote, server(SIGNATURE, True) as packed:
        baseline = flushed_episodes(reverb.Client(plain.server_address))
        embedded = make_replay(Table(max_size=CAPACITY, signature=SIGNATURE))
        for name, client, target in [
            ("embedded", embedded, 30),
            ("packed Reverb", reverb.Client(packed.server_address), 6),
            ("plain Reverb", reverb.Client(remote.server_address), 3),
        ]:
            ours = episodes(adders.NStepTransitionAdder(client, 5, 0.99))
            yield Race(f"5 steps, {name} / flushing", ours, baseline, target, EPISODE_STEPS)


def against_cpprb(sampler: str) -> Iterator[Race]:
    """Both tables are full, so every add evicts an item."""
    import cpprb

    shape = {"shape": OBSERVATION.shape}
    fields = {"obs": shape, "act": {"dtype": np.int32}, "rew": {}, "done": {}, "next_obs": shape}
    if sampler == "uniform":
        buffer = cpprb.ReplayBuffer(CAPACITY, fields)
    else:
        buffer = cpprb.PrioritizedReplayBuffer(CAPACITY, fields, alpha=EXPONENT)
    table = Table(max_size=CAPACITY, sampler=sampler, priority_exponent=EXPONENT)
    replay = make_replay(table, seed=0)
    ours, peer = episodes(adders.NStepTransitionAdder(replay, 1, 0.99)), cpprb_episodes(buffer)
    for _ in range(CAPACITY // EPISODE_STEPS + 1):
        ours()
        peer()
    yield Race(f"add, {sampler} / cpprb", ours, peer, 1, EPISODE_STEPS)
    for size in 32, 512:
        yield Race(
            f"sample {size}, {sampler} / cpprb",
            lambda size=size: replay.sample(size),
            lambda size=size: buffer.sample(size),
            1,
        )
        if sampler == "prioritized":
            new = np.random.default_rng(0).uniform(0.1, 2, size)
            yield Race(
                f"sample {size} and update / cpprb",
                lambda new=new: replay.update_priorities(replay.sample(len(new)).info.key, new),
                lambda new=new: buffer.update_priorities(buffer.sample(len(new))["indexes"], new),
                1.2,
            )


def rate(work: Work) -> float:
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < TURN_SECONDS:
        work()
        calls += 1
    return calls / elapsed


def run(race: Race) -> bool:
    rates = collections.defaultdict(list)
    for turn in range(TURNS):
        for work in (race.ours, race.peer)[:: 1 if turn % 2 else -1]:
            rates[work].append(rate(work) * race.per_call)
    ours, peer = rates[race.ours], rates[race.peer]
    ratio = statistics.median(a / b for a, b in zip(ours, peer, strict=True))
    met = ratio >= race.target
    print(
        f"{race.name:36}{statistics.median(ours):10,.0f}{statistics.median(peer):10,.0f}"
        f"{ratio:8.2f}{race.target:>8}{'' if met else '  missed'}",
        flush=True,
    )
    return met


def main() -> int:
    print(f"{'steps or batches a second':36}{'berus':>10}{'peer':>10}{'ratio':>8}{'target':>8}")
    parts = {
        "cpprb": itertools.chain(against_cpprb("uniform"), against_cpprb("prioritized")),
        "reverb": against_reverb(),
    }
    races = (race for name in sys.argv[1:] or parts for race in parts[name])
    return int(not all([run(race) for race in races]))  # noqa: C419 (a miss must not stop the rest)


if __name__ == "__main__":
    sys.exit(main())
