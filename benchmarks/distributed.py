"""Measures distributed training: the gain from more actors, the two routes to a table, and memory.

    python benchmarks/distributed.py [scaling] [routes] [memory]

It exits 1 if four actors collect less than 3.3 times what one does, or if the embedded table moves
less than twice the items that Reverb does.
"""

import functools
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import berus
from berus import adders, replay, specs, testing
from berus.experiments.ray import replay_server, session

SECONDS, ROUNDS, STEPS_HELD = 1, 5, 10_000
LEAST_SCALING, LEAST_RATIO = 3.3, 2


class Slow(berus.wrappers.EnvironmentWrapper):
    def step(self, action):
        time.sleep(0.005)
        return super().step(action)


def slow_catch(seed):
    return Slow(berus.environments.load("bsuite:catch/0", seed))


def train(agent, environment, actors, steps, config, backend=None):
    """The logs of the episodes and of the learner."""
    with tempfile.TemporaryDirectory() as out:
        options = {"steps": steps, "actors": actors, "config": config, "eval_every": 0}
        berus.train(agent, environment, out=out, progress=False, replay=backend, **options)
        return [pd.read_csv(Path(out, "logs", log, "logs.csv")) for log in ("train", "learner")]


def scaling():
    gains = []
    for agent, config, backend in [
        ("dqn", {"updates_per_step": 0.125}, "embedded"),
        ("dqn", {"updates_per_step": 0.125}, "reverb"),
        ("ppo", {}, "embedded"),
    ]:
        rates = []
        for actors, steps in (1, 4_000), (4, 16_000):
            episodes, learner = train(agent, slow_catch, actors, steps, config, backend)
            all_acting = episodes.groupby("actor")["steps"].min().max()
            steady = learner[learner["steps"] > all_acting + 1000]["steps_per_second"]
            rates.append(1 / (1 / steady).mean())
        gains.append(rates[1] / rates[0])
        print(
            f"{agent}, {backend}: {rates[0]:.0f} steps a second with one actor, {rates[1]:.0f} "
            f"with four: {gains[-1]:.2f} times",
            flush=True,
        )
    return gains[0] < LEAST_SCALING


def per_second(work):
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < SECONDS:
        count += work()
    return count / (time.perf_counter() - start)


def compare(servers, label, observations, kind, arguments, signature_options, batch_sizes):
    """The median ratio over rounds in which the routes take turns, for each kind of work."""
    spec = specs.EnvironmentSpec(
        specs.Array(observations.shape[1:], observations.dtype),
        specs.DiscreteArray(2),
        *[specs.Array((), np.float32)] * 2,
    )
    # A ratio, as in a distributed run, but with so much slack that it holds nobody back.
    table = replay.Table(
        max_size=STEPS_HELD // (arguments[1] if kind is adders.SequenceAdder else 1),
        samples_per_insert=1,
        error_buffer=1e9,
        signature=kind.item_spec(spec, **signature_options),
    )
    episode = adders.Episode(*testing.make_trajectory(list(observations)))
    clients = [replay_server.start_server(server, [table]).connect([table]) for server in servers]
    writers = {client: kind(client, *arguments) for client in clients}

    def insert(client):
        """An actor waits for its items to arrive every half second, and so does this."""
        before, end = client.limiter().inserts, time.perf_counter() + 0.5
        while time.perf_counter() < end:
            episode.feed(writers[client])
        return client.limiter().inserts - before

    def draw(size, client):
        return len(client.sample(size).info.key)

    works = {"inserted": insert}
    works |= {f"drawn {size} at a time": functools.partial(draw, size) for size in batch_sizes}
    ratios = []
    for name, work in works.items():
        calls = [functools.partial(work, client) for client in clients]
        for call in calls * 4:  # The first of these fill the tables.
            call()
        rates = np.array([list(map(per_second, calls)) for _ in range(ROUNDS)])
        ratios.append(np.median(rates[:, 0] / rates[:, 1]))
        ours, theirs = np.median(rates, axis=0)
        print(f"{label}, {name}: {ours:,.0f} and {theirs:,.0f}; {ratios[-1]:.1f} times", flush=True)
    for client in clients:
        client.close()
    return ratios


def routes():
    rng = np.random.default_rng(0)
    vectors = rng.random((401, 50), np.float32)
    frames = rng.integers(256, size=(404, 12, 12), dtype=np.uint8).repeat(7, 1).repeat(7, 2)
    stacks = np.stack([frames[n : n + 401] for n in range(4)], axis=-1)
    transitions = adders.NStepTransitionAdder, (1, 0.99), {}
    sequences = adders.SequenceAdder, (80, 40), {"sequence_length": 80}
    print("items a second, with the embedded table and with Reverb")
    ratios = []
    with session.session(session.PRIVATE, 1):
        for case in [
            ("transitions of 50 floats", vectors, *transitions, (32, 1024)),
            ("transitions of 84x84x4", stacks, *transitions, (32, 128)),
            ("sequences of 80 frames", frames[:401], *sequences, (32,)),
        ]:
            servers = [replay_server.spawn_server(name, 1) for name in ("embedded", "reverb")]
            ratios += compare(servers, *case)
            for server in servers:
                session.result(server.close.remote())
                session.kill(server)
    return min(ratios) < LEAST_RATIO


def memory():
    """The environment costs nothing, so the actors wait for the learner nearly all the time."""
    sizes, done = [], threading.Event()

    def watch():
        while not done.wait(0.5):
            workers = [p for p in psutil.Process().children(True) if p.name().startswith("ray::")]
            sizes.append(sum(process.memory_info().rss for process in workers) / 2**20)

    threading.Thread(target=watch, daemon=True).start()
    config = {"replay_capacity": 1000, "updates_per_step": 2}
    _, learner = train("dqn", "bsuite:catch/0", 2, 16_000, config)
    done.set()
    ratio = (learner["samples"] / learner["inserts"]).iloc[-1]
    peaks = ", ".join(f"{part.max():,.0f}" for part in np.array_split(np.array(sizes), 4))
    print(f"{ratio:.1f} samples for each insert, with 64 asked for; MiB in each quarter: {peaks}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (scaling, routes, memory)}
    sys.exit(any([parts[name]() for name in sys.argv[1:] or parts]))  # noqa: C419
