"""Every video is decoded again."""

import sys

import numpy as np
import pytest
from bsuite.environments import catch
from PIL import Image, ImageSequence

from berus import UsageError, wrappers
from berus.wrappers import video


def read_gif(path):
    with Image.open(path) as gif:
        frames = ImageSequence.Iterator(gif)
        return zip(*[(np.array(f.convert("RGB")), f.info["duration"]) for f in frames], strict=True)


def greys(*levels):
    return [np.full((4, 4), level, np.uint8) for level in levels]


def test_observations_become_a_gif(tmp_path, play):
    environment = wrappers.VideoWrapper(catch.Catch(seed=0), tmp_path, record_every=2)
    boards = [environment.step(1).observation.copy() for _ in range(30)]
    assert (
        [path.name for path in environment.video_paths]
        == sorted(path.name for path in tmp_path.iterdir())
        == ["episode-000001.gif", "episode-000003.gif"]
    )
    frames, durations = read_gif(environment.video_paths[1])
    np.testing.assert_array_equal(np.array(frames)[:, ::13, ::13, 0], np.array(boards[20:]) * 255)
    assert sum(durations) == 330


def test_no_frame_is_lost_and_no_file_overwritten(tmp_path, script, play, monkeypatch):
    monkeypatch.setattr(video, "MAX_BYTES", 3 * 128 * 128 * 3)
    (tmp_path / "episode-000001.gif").write_text("earlier")
    inner = script(observations=greys(10, 20, 30, 40))
    with wrappers.VideoWrapper(inner, tmp_path, record_every=1) as environment:
        play(environment, "reward", 6)
        environment.reset()
    levels = [[frame.max() for frame in next(read_gif(path))] for path in environment.video_paths]
    assert levels == [[10, 20, 30], [40], [10, 20], [10]]
    assert (tmp_path / "episode-000001.gif").read_text() == "earlier"


def test_render_comes_before_the_observation_and_fast_gifs_skip_frames(tmp_path, script, play):
    inner = script(observations=greys(0, 0, 0, 0))
    inner.render = lambda: np.full((2, 2, 4), [len(inner.actions) / 5, 0, 1, 1])
    inner.control_timestep = lambda: 0.01
    play(wrappers.VideoWrapper(inner, tmp_path), "reward", 4)
    frames, durations = read_gif(tmp_path / "episode-000001.gif")
    assert [frame[0, 0].tolist() for frame in frames] == [[51, 0, 255], [153, 0, 255]]
    assert durations == (20, 20)


def test_an_mp4_of_odd_size_plays(tmp_path, script, play):
    ffmpeg = pytest.importorskip("imageio_ffmpeg")
    inner = script()

    def render(environment):
        return np.full((131, 133), 60 * len(environment.actions))

    play(wrappers.VideoWrapper(inner, tmp_path, format="mp4", render=render), "reward", 4)
    about, *frames = ffmpeg.read_frames(str(tmp_path / "episode-000001.mp4"))
    assert (about["size"], about["fps"]) == ((134, 132), 30)
    levels = [np.frombuffer(frame, np.uint8).mean() for frame in frames]
    np.testing.assert_allclose(levels, [0, 60, 120, 180], atol=4)


def test_mistakes_are_explained(tmp_path, script, monkeypatch):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    for options, message in [
        ({}, "nothing to record"),
        ({"render": lambda _: "text"}, "expected numbers"),
        ({"render": lambda _: np.zeros((3, 8, 8))}, r"shape \(3, 8, 8\)"),
        ({"format": "giff"}, "Did you mean 'gif'"),
        ({"format": "mp4"}, "pip install imageio-ffmpeg"),
    ]:
        with pytest.raises(UsageError, match=message):
            wrappers.VideoWrapper(script(), tmp_path, **options).reset()
