"""A checkpoint writes only a large table's new rows, and is whole at every moment."""

import signal
import time

import dm_env
import numpy as np
import pytest

from berus import adders
from berus.agents.runtime.checkpoint import Checkpoint, LiveReplay, write_checkpoint
from berus.replay import Table, make_replay

CAPACITY, FRAME_BYTES = 3000, 84 * 84
TABLE = Table(max_size=CAPACITY, sampler="fifo", max_times_sampled=1)
FRAMES = np.random.default_rng(0).integers(256, size=(7, 84, 84), dtype=np.uint8)


def frame(step):
    pixels = FRAMES[step % 7].copy()
    pixels[0, :4] = list((step + 3).to_bytes(4, "little"))
    return pixels


def stack(step):
    return np.stack([frame(step - back) for back in (3, 2, 1, 0)], axis=-1)


def add(replay, steps, observe=stack):
    adder = adders.NStepTransitionAdder(replay, 1, 1.0)
    adder.add_first(dm_env.restart(observe(steps[0])))
    for step in steps:
        adder.add(step, dm_env.transition(0.0, observe(step + 1)))


def files(folder):
    return {path.name: path.stat().st_size for path in folder.iterdir()}


def save(replay, folder, steps=0):
    """Returns the bytes that it wrote, in frames."""
    before = files(folder) if folder.exists() else {}
    write_checkpoint(folder, {"agent": LiveReplay(replay.save_in_parts), "steps": steps})
    return sum(size for name, size in files(folder).items() if name not in before) / FRAME_BYTES


def restore(folder):
    return make_replay(TABLE, restore=Checkpoint.read(folder).agent)


def assert_ends_at(replay, steps, observe=stack):
    assert replay.size() == min(steps, CAPACITY)
    for first in range(steps - replay.size(), steps, 500):
        data, expected = replay.sample(500).data, range(first, first + 500)
        assert data.action.tolist() == list(expected)
        assert np.array_equal(data.next_observation, [observe(step + 1) for step in expected])


@pytest.mark.parametrize("observe", [stack, frame])
def test_a_checkpoint_writes_about_the_new_frames(tmp_path, observe):
    replay = make_replay(TABLE)
    add(replay, range(3000), observe)
    assert 3000 < save(replay, tmp_path, 3000) < 3100
    written = []
    for steps in range(3500, 9000, 500):
        add(replay, range(steps - 500, steps), observe)
        written.append(save(replay, tmp_path, steps))
        assert sum(files(tmp_path).values()) < 2 * CAPACITY * FRAME_BYTES
        replay = restore(tmp_path) if steps % 1000 else replay
    assert np.median(written) < 600
    assert sum(written) < 1.5 * 5500
    assert_ends_at(restore(tmp_path), steps, observe)


def test_another_folder_or_a_lost_part_gets_the_rows_again(tmp_path):
    replay = make_replay(TABLE)
    add(replay, range(3000))
    save(replay, tmp_path / "a")
    save(replay, tmp_path / "b")
    [part] = (tmp_path / "b").glob("replay-part-*")
    part.unlink()
    with pytest.raises(ValueError, match=f"{part.name} is missing"):
        restore(tmp_path / "b")
    save(replay, tmp_path / "b")
    for name in "ab":
        assert_ends_at(restore(tmp_path / name), 3000)


def test_a_checkpoint_that_fails_leaves_the_folder_as_it_was(tmp_path):
    replay = make_replay(TABLE)
    add(replay, range(3000))
    save(replay, tmp_path)
    before = files(tmp_path)
    add(replay, range(3000, 3500))
    with pytest.raises(ValueError, match="Cannot save"):
        save(replay, tmp_path, steps=object())
    assert files(tmp_path) == before
    assert_ends_at(restore(tmp_path), 3000)
    save(replay, tmp_path)
    assert_ends_at(restore(tmp_path), 3500)


def test_a_damaged_part_is_named(tmp_path):
    replay = make_replay(TABLE)
    add(replay, range(3000))
    save(replay, tmp_path)
    [part] = tmp_path.glob("replay-part-*")
    with part.open("r+b") as file:
        file.seek(10**6)
        file.write(b"damage")
    with pytest.raises(ValueError, match=f"{part.name} is damaged"):
        restore(tmp_path)


SAVER = """
import runpy, sys
from pathlib import Path
test, folder = runpy.run_path(sys.argv[1]), Path(sys.argv[2])
replay, steps = test["restore"](folder), test["Checkpoint"].read(folder).state["steps"]
while True:
    test["add"](replay, range(steps, steps + 500))
    steps += 500
    print(flush=True)
    test["save"](replay, folder, steps)
"""


@pytest.mark.long
def test_a_checkpoint_stays_whole_through_kills(python, tmp_path):
    replay = make_replay(TABLE)
    add(replay, range(3000))
    save(replay, tmp_path, 3000)
    for number, delay in enumerate(np.geomspace(0.001, 0.1, 12)):
        process = python(SAVER, __file__, tmp_path)
        for _ in range(2 + number % 2):
            assert process.stdout.readline(), process.stderr.read()
        time.sleep(delay)
        process.kill()
        assert process.wait() == -signal.SIGKILL
        assert_ends_at(restore(tmp_path), Checkpoint.read(tmp_path).state["steps"])
    replay = restore(tmp_path)
    save(replay, tmp_path)
    assert len(files(tmp_path)) == 2 + len(replay._parts.names)


@pytest.mark.long
@pytest.mark.xdist_group("replay on ray")
def test_parts_travel_to_and_from_a_server_that_cannot_see_the_folder(idle_servers, tmp_path):
    from berus.experiments.ray import replay_server, session

    class Elsewhere(replay_server.ReplayServer):
        def restore_from(self, path):
            return super().restore_from("/nowhere" / path.relative_to("/"))

    def checkpoint(server):
        def download(path, kept):
            return replay_server.download(server, path, kept)

        before = files(tmp_path)
        write_checkpoint(tmp_path, {"agent": LiveReplay(download)})
        return sum(size for name, size in files(tmp_path).items() if name not in before)

    replay = make_replay(TABLE)
    add(replay, range(3000))
    save(replay, tmp_path)
    server = session.spawn(Elsewhere, "embedded", num_cpus=0)
    replay_server.upload(server, Checkpoint.read(tmp_path).agent)
    with replay_server.start_server(server, [TABLE]).connect([TABLE]) as client:
        add(client, range(3000, 3500))
    assert 500 < checkpoint(server) / FRAME_BYTES < 600
    assert_ends_at(restore(tmp_path), 3500)
