"""Stacked frames are stored once each, and come back exactly."""

import dm_env
import gymnasium
import numpy as np
import pytest

from berus import adders, testing, wrappers
from berus.errors import UsageError
from berus.replay import Table, make_replay
from berus.replay import table as table_module


class Noise(gymnasium.Env):
    """Random frames, in episodes of about 50 steps."""

    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, shape, dtype=np.uint8):
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        space = self.observation_space
        frame = self.np_random.integers(256, size=space.shape).astype(space.dtype)
        return frame, 0.0, self.np_random.random() < 0.02, False, {}


def ours(shape, dtype=np.uint8, frames=4, flatten=False):
    return lambda seed: wrappers.FrameStackingWrapper(
        wrappers.GymWrapper(Noise(shape, dtype), seed), frames, flatten
    )


def gymnasiums(shape, then=lambda environment: environment, **options):
    stack = gymnasium.wrappers.FrameStackObservation
    return lambda seed: wrappers.GymWrapper(then(stack(Noise(shape), 4, **options)), seed)


STACKS = {
    "grey": (ours((36, 36)), 1296),
    "two frames": (ours((36, 36), frames=2), 1296),
    "floats": (ours((18, 18), np.float32), 1296),
    "colour": (ours((24, 18, 3)), 1296),
    "grey, flattened": (ours((36, 36), flatten=True), 1296),
    "colour, flattened": (ours((24, 18, 3), flatten=True), 1296),
    "Gymnasium's": (gymnasiums((36, 36)), 1296),
    "Gymnasium's, colour, zeros": (gymnasiums((24, 18, 3), padding_type="zero"), 1296),
    "Gymnasium's, flat": (gymnasiums((36, 36), gymnasium.wrappers.FlattenObservation), 1296),
}
ADDERS = {
    "transitions": (lambda client: adders.NStepTransitionAdder(client, 3, 1.0), 1),
    "sequences": (lambda client: adders.SequenceAdder(client, 8, 4), 4),
}


def run(environments, make_adder, replay, steps):
    """The environments take turns. Returns the items as a list holds them, in order."""
    expected = adders.ItemList()
    forks = [adders.ForkingAdder([make_adder(x) for x in (replay, expected)]) for _ in environments]
    ended = [True] * len(environments)
    for step in range(steps):
        index = step % len(environments)
        if ended[index]:
            forks[index].add_first(environments[index].reset())
        timestep = environments[index].step(0)
        forks[index].add(step, timestep)
        ended[index] = timestep.last()
    return expected.drain()


def assert_holds(replay, items):
    """`replay` gives out each item once, oldest first."""
    data = replay.sample(len(items)).data
    for name in {"observation", "next_observation"} & set(data._fields):
        wanted = np.stack([getattr(item, name) for item in items])
        assert getattr(data, name).tobytes() == wanted.tobytes()


def latest(count):
    return Table(max_size=count, sampler="fifo", max_times_sampled=1)


@pytest.mark.parametrize("kind", ADDERS)
@pytest.mark.parametrize("stack", STACKS)
def test_each_frame_is_stored_once(stack, kind, tmp_path):
    (load, frame_bytes), (make_adder, period) = STACKS[stack], ADDERS[kind]
    table = latest(400 // period)
    replay = make_replay(table)
    items = run([load(seed) for seed in range(3)], make_adder, replay, 1000)[-table.max_size :]
    replay.save(tmp_path / "replay")
    assert 0.8 < (tmp_path / "replay").stat().st_size / (400 * frame_bytes) < 1.3
    assert_holds(replay, items)
    assert_holds(make_replay(table, restore=tmp_path / "replay"), items)


@pytest.mark.parametrize("kind", ADDERS)
def test_on_every_route(make, route, kind, tmp_path):
    make_adder, period = ADDERS[kind]
    replay = make(latest(1200 // period))
    items = run([ours((60, 60))(seed) for seed in range(3)], make_adder, replay, 1000)
    replay.save(tmp_path / "replay")
    if route != "reverb":
        assert (tmp_path / "replay").stat().st_size < 1.2 * 1000 * 3600
        assert_holds(replay, items)
    assert replay.size() in (0, len(items))


class Spoiled(wrappers.EnvironmentWrapper):
    """A stack whose older frames do not stay as they were."""

    def __init__(self, environment, spoil):
        super().__init__(environment)
        self._spoil, self._steps = spoil, 0

    def step(self, action):
        timestep = super().step(action)
        self._steps += 1
        self._spoil(timestep.observation, self._steps)
        return timestep


def one_pixel(stack, step):
    stack[step % 18, 3, step % 4] += step % 7 == 0


def signs_of_zero_and_nan(stack, step):
    stack[0, 0] = [0.0, -0.0, np.nan, -np.nan][step % 4]


def no_stack_any_more(stack, step):
    stack += np.float32(step * (step > 300))


@pytest.mark.parametrize("spoil", [one_pixel, signs_of_zero_and_nan, no_stack_any_more])
def test_what_only_looks_like_a_stack_stays_exact(spoil):
    environment = Spoiled(ours((18, 18), np.float32)(0), spoil)
    replay = make_replay(latest(200))
    assert_holds(replay, run([environment], ADDERS["transitions"][0], replay, 700)[-200:])


def test_frames_with_one_checksum_stay_apart(monkeypatch):
    monkeypatch.setattr("berus.replay.embedded.frames._CHECKSUM_MASK", 3)
    replay = make_replay(latest(100))
    assert_holds(replay, run([ours((36, 36))(0)], ADDERS["transitions"][0], replay, 500)[-100:])


def test_memory_stays_flat_while_the_table_turns_over():
    replay, environments = make_replay(Table(max_size=300)), [ours((36, 36))(n) for n in range(5)]
    run(environments, ADDERS["transitions"][0], replay, 6000)
    [stored] = [p.arrays[0].array for p in replay._pools.values() if p.leaves[0].shape]
    assert 300 < len(stored._frames.values) < 420


def test_whole_stacks_in_a_file_become_frames(monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr("berus.replay.embedded.frames._FIRST_LOOK", 10**9)
        replay = make_replay(latest(500))
        items = run([ours((36, 36))(0)], ADDERS["transitions"][0], replay, 400)
        replay.save(tmp_path / "whole")
    replay = make_replay(latest(500), restore=tmp_path / "whole")
    replay.save(tmp_path / "frames")
    assert (tmp_path / "frames").stat().st_size < (tmp_path / "whole").stat().st_size / 3
    assert_holds(replay, items)


def test_a_table_is_refused_once_its_images_prove_not_to_be_stacks(monkeypatch):
    monkeypatch.setattr(table_module, "machine_memory", lambda: 2 * 10**9)
    replay = make_replay(Table())
    run([ours((36, 36))(0)], ADDERS["transitions"][0], replay, 2500)
    replay, environment = make_replay(Table()), wrappers.GymWrapper(Noise((36, 36, 4)), 0)
    with pytest.raises(UsageError, match=r"needs at least 5\.3 GB for 1,000,000 items"):
        run([environment], ADDERS["transitions"][0], replay, 2500)
    assert replay.size() < 2400


def test_coarse_pictures_on_a_still_background_are_left_whole():
    replay, rng = make_replay(Table()), np.random.default_rng(0)
    pictures = np.tile(rng.integers(1, 256, size=(12, 12), dtype=np.uint8), (300, 1, 1))
    pictures[:, :, 0] = rng.integers(256, size=(300, 12))
    episode = adders.Episode(*testing.make_trajectory(list(pictures.repeat(7, 1).repeat(7, 2))))
    episode.feed(adders.NStepTransitionAdder(replay, 1, 1.0))
    [stored] = [p.arrays[0].array for p in replay._pools.values() if p.leaves[0].shape]
    assert stored._split is None


def test_a_sample_is_a_copy():
    replay, frame = make_replay(Table(sampler="lifo")), np.zeros((4, 36, 36), np.uint8)
    adder = adders.NStepTransitionAdder(replay, 1, 1.0)
    adder.add_first(dm_env.restart(frame))
    for step in range(1, 200):
        adder.add(0, dm_env.transition(0.0, frame + np.uint8(step)))
    replay.sample(1).data.next_observation[:] = 0
    assert (replay.sample(1).data.next_observation == 199).all()
