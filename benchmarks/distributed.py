"""Measures distributed training: the gain from more actors, a server's ceiling, and memory.

    python benchmarks/distributed.py [scaling] [ceiling] [memory]

It exits 1 if four actors collect less than 3 times what one does.
"""

import multiprocessing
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

SECONDS = 3


class Slow(berus.wrappers.EnvironmentWrapper):
    def step(self, action):
        time.sleep(0.005)
        return super().step(action)


def slow_catch(seed):
    return Slow(berus.environments.load("bsuite:catch/0", seed))


def train(environment, actors, steps, config):
    """The logs of the episodes and of the learner."""
    with tempfile.TemporaryDirectory() as out:
        options = {"steps": steps, "actors": actors, "config": config, "eval_every": 0}
        berus.train("dqn", environment, out=out, progress=False, **options)
        return [pd.read_csv(Path(out, "logs", log, "logs.csv")) for log in ("train", "learner")]


def scaling():
    rates = {}
    for actors, steps in (1, 4_000), (4, 12_000):
        episodes, learner = train(slow_catch, actors, steps, {"updates_per_step": 0.125})
        all_acting = episodes.groupby("actor")["steps"].min().max()
        rates[actors] = learner[learner["steps"] > all_acting + 1000]["steps_per_second"].median()
    print(f"steps a second: {rates[1]:.0f} with one actor, {rates[4]:.0f} with four: ", end="")
    print(f"{rates[4] / rates[1]:.2f} times")
    return rates[4] < 3 * rates[1]


def serve(signature, pipe):
    # A ratio, as in a distributed run, but with so much slack that it holds nobody back.
    table = replay.Table(
        max_size=10_000, samples_per_insert=1, error_buffer=1e9, signature=signature
    )
    with replay.make_replay(table, "reverb") as server:
        pipe.send(server.server_address)
        pipe.recv()


def per_cpu_second(process, work):
    """The items that `work` moves in a second, and in a second of the server's CPU time."""
    before, start, count = sum(process.cpu_times()[:2]), time.perf_counter(), 0
    while time.perf_counter() - start < SECONDS:
        count += work()
    return count / (time.perf_counter() - start), count / (sum(process.cpu_times()[:2]) - before)


def ceiling_for(label, observations, kind, arguments, signature_options):
    spec = specs.EnvironmentSpec(
        specs.Array(observations.shape[1:], observations.dtype),
        specs.DiscreteArray(2),
        *[specs.Array((), np.float32)] * 2,
    )
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    signature = kind.item_spec(spec, **signature_options)
    server = context.Process(target=serve, args=(signature, theirs), daemon=True)
    server.start()
    episode = adders.Episode(*testing.make_trajectory(list(observations)))
    with replay.connect(ours.recv()) as client:
        adder, process = kind(client, *arguments), psutil.Process(server.pid)

        def insert():
            before = client.limiter().inserts
            episode.feed(adder)
            return client.limiter().inserts - before

        def sample():
            return len(client.sample(1024 if observations.ndim == 2 else 32).info.key)

        for name, work in ("inserted", insert), ("sampled", sample):
            work()
            rate, per_core = per_cpu_second(process, work)
            print(f"{label} {name}: {rate:,.0f} a second; {per_core:,.0f} for each server core")
    ours.send(None)
    server.join()


def ceiling():
    rng = np.random.default_rng(0)
    vectors = rng.random((401, 50), np.float32)
    ceiling_for("transitions", vectors, adders.NStepTransitionAdder, (1, 0.99), {})
    frames = rng.integers(256, size=(401, 12, 12), dtype=np.uint8).repeat(7, 1).repeat(7, 2)
    ceiling_for("sequences", frames, adders.SequenceAdder, (80, 40), {"sequence_length": 80})


def memory():
    """The environment costs nothing, so the actors wait for the learner nearly all the time."""
    sizes, done = [], threading.Event()

    def watch():
        while not done.wait(0.5):
            workers = [p for p in psutil.Process().children(True) if p.name().startswith("ray::")]
            sizes.append(sum(process.memory_info().rss for process in workers) / 2**20)

    threading.Thread(target=watch, daemon=True).start()
    config = {"replay_capacity": 1000, "updates_per_step": 2}
    _, learner = train("bsuite:catch/0", 2, 16_000, config)
    done.set()
    ratio = (learner["samples"] / learner["inserts"]).iloc[-1]
    peaks = ", ".join(f"{part.max():,.0f}" for part in np.array_split(np.array(sizes), 4))
    print(f"{ratio:.1f} samples for each insert, with 64 asked for; MiB in each quarter: {peaks}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (scaling, ceiling, memory)}
    sys.exit(any([parts[name]() for name in sys.argv[1:] or parts]))  # noqa: C419
