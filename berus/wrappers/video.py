"""Records episodes as videos."""

import contextlib
import importlib.util
import io
import itertools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import dm_env
import numpy as np
import numpy.typing as npt
import tree
from dm_env import specs

from berus.config import Count, Positive, checked
from berus.errors import UsageError, unknown
from berus.files import PathLike, atomic_write
from berus.scratch import ScratchFolder
from berus.types import NestedArray
from berus.wrappers.base import EnvironmentWrapper
from berus.wrappers.leaves import leaves_for

MAX_BYTES = 2**28
"""Frames are held in memory up to this size. A longer episode goes on in another file."""

Frame = npt.NDArray[np.uint8]
"""[height, width, 3]"""

_LEAST_SIZE = 128
_FASTEST_GIF = 50
"""Frames a second. Browsers play a faster GIF at 10."""


class VideoWrapper(EnvironmentWrapper):
    """Records the first episode, and every `record_every`-th after it, in the folder `path`.

    A file is written when its episode ends, is abandoned by `reset`, or is cut short by `close`.
    None is ever overwritten. `video_paths` lists them.

    Args:
        environment: what to wrap.
        path: the folder.
        filename: how the files' names begin. The episode's number follows.
        record_every: 1 records every episode.
        frame_rate: frames a second. The default is real time for dm_control, and otherwise 30.
        format: "gif", or "mp4" with the package imageio-ffmpeg.
        render: gives an image of the environment. By default it comes from the first there is of
            `environment.render()`, dm_control's physics, and an image in the observation.
    """

    def __init__(
        self,
        environment: dm_env.Environment,
        path: PathLike,
        *,
        filename: str = "episode",
        record_every: int = 100,
        frame_rate: float | None = None,
        format: Literal["gif", "mp4"] = "gif",
        render: Callable[[dm_env.Environment], Any] | None = None,
    ) -> None:
        super().__init__(environment)
        if frame_rate is None:
            is_timed = hasattr(environment, "control_timestep")
            frame_rate = 1 / environment.control_timestep() if is_timed else 30
        self._frame_rate: float = checked("frame_rate", frame_rate, Positive)
        self._record_every: int = checked("record_every", record_every, Count)
        self._format = format
        self._write = _encoder_for(format)
        self._renderers = [render] if render else [_from_method, _from_physics]
        self._folder = Path(path).expanduser().absolute()
        self._folder.mkdir(parents=True, exist_ok=True)
        self._filename = filename
        self._episode = -1
        self._frames: list[Frame] = []
        self.video_paths: list[Path] = []

    def reset(self) -> dm_env.TimeStep:
        return self._record(self._environment.reset())

    def step(self, action: NestedArray) -> dm_env.TimeStep:
        return self._record(self._environment.step(action))

    def close(self) -> None:
        try:
            self._flush()
        finally:
            self._environment.close()

    def _record(self, timestep: dm_env.TimeStep) -> dm_env.TimeStep:
        if timestep.first() or self._episode < 0:
            self._flush()
            self._episode += 1
        if self._episode % self._record_every == 0:
            frame = _enlarged(self._draw(timestep.observation))
            if self._frames and self._frames[0].shape != frame.shape:
                self._flush()
            self._frames.append(frame)
            if timestep.last() or len(self._frames) * frame.nbytes >= MAX_BYTES:
                self._flush()
        return timestep

    def _draw(self, observation: NestedArray) -> Frame:
        while self._renderers:
            if (image := self._renderers[0](self._environment)) is not None:
                return _rendered_frame(np.asarray(image))
            del self._renderers[0]
        spec = self._environment.observation_spec()
        for leaf, value in zip(tree.flatten(spec), leaves_for(spec, observation), strict=True):
            if len(leaf.shape) in (2, 3) and min(leaf.shape[:2]) > 1:
                return _observed_frame(leaf, np.asarray(value))
        raise UsageError(
            "There is nothing to record: the environment renders no image, and its observation "
            "holds none. Pass render=lambda environment: IMAGE, or make a Gymnasium environment "
            'with render_mode="rgb_array".'
        )

    def _flush(self) -> None:
        if self._frames:
            video = self._write(self._frames, self._frame_rate)
            path = self._claim_path()
            with atomic_write(path) as file:
                file.write(video)
            self._frames = []
            self.video_paths.append(path)

    def _claim_path(self) -> Path:
        """A new file, also when other processes record into the same folder."""
        stem = f"{self._filename}-{self._episode + 1:06}"
        copies = itertools.count(2)
        path = self._folder / f"{stem}.{self._format}"
        while True:
            try:
                path.touch(exist_ok=False)
            except FileExistsError:
                path = self._folder / f"{stem}_{next(copies)}.{self._format}"
            else:
                return path


def _from_method(environment: dm_env.Environment) -> Any:
    return environment.render() if hasattr(environment, "render") else None


def _from_physics(environment: dm_env.Environment) -> Any:
    if not hasattr(environment, "physics"):
        return None
    camera = 0 if environment.physics.model.ncam else -1
    return environment.physics.render(height=240, width=320, camera_id=camera)


def _rendered_frame(image: Any) -> Frame:
    if (
        image.dtype.kind not in "biuf"
        or image.shape[2:] not in [(), (1,), (3,), (4,)]
        or (image.ndim < 2)
    ):
        raise UsageError(
            f"The rendered image has shape {image.shape} and dtype {image.dtype}; expected numbers "
            "of shape (height, width) or (height, width, 1, 3 or 4)."
        )
    return _rgb(np.atleast_3d(image)[..., :3], 0, 255 if image.dtype.kind in "iu" else 1)


def _observed_frame(spec: specs.Array, image: Any) -> Frame:
    low, high = 0.0, 255.0 if spec.dtype == np.uint8 else 1
    if isinstance(spec, specs.BoundedArray):
        ends = float(spec.minimum.min()), float(spec.maximum.max())
        if 0 < ends[1] - ends[0] < np.inf:
            low, high = ends
    image = np.atleast_3d(image)
    return _rgb(image if image.shape[2] == 3 else image.max(2, keepdims=True), low, high)


def _rgb(image: Any, low: float, high: float) -> Frame:
    """From one channel or three, in which `low` is black and `high` is white."""
    levels = np.nan_to_num((image.astype(np.float32) - low) * (255 / (high - low)))
    return np.broadcast_to(levels.round().clip(0, 255), (*image.shape[:2], 3)).astype(np.uint8)


def _encoder_for(format: str) -> Callable[[Sequence[Frame], float], bytes]:
    """The function that turns frames and their rate into the bytes of a file in `format`."""
    writers = {"gif": _gif, "mp4": _mp4}
    if format not in writers:
        raise unknown("video format", str(format), writers)
    if format == "mp4" and importlib.util.find_spec("imageio_ffmpeg") is None:
        raise UsageError('MP4 needs `pip install imageio-ffmpeg`. Or record with format="gif".')
    return writers[format]


def _enlarged(frame: Frame) -> Frame:
    """Makes squares of the pixels of a tiny frame, such as a grid world's."""
    factor = math.ceil(_LEAST_SIZE / max(frame.shape[:2]))
    return frame if factor == 1 else frame.repeat(factor, 0).repeat(factor, 1)


def _gif(frames: Sequence[Frame], rate: float) -> bytes:
    from PIL import Image

    stride = math.ceil(rate / _FASTEST_GIF)
    first, *rest = map(Image.fromarray, frames[::-1][::stride][::-1])  # Keeps the last frame.
    # A GIF counts in hundredths of a second. Rounding the times, not the gaps, avoids a drift.
    times = np.floor(np.arange(len(rest) + 2) * 100 * stride / rate + 0.5)
    gaps = [10 * int(gap) for gap in np.diff(times)]
    video = io.BytesIO()
    first.save(video, "GIF", save_all=True, append_images=rest, duration=gaps, loop=0)
    return video.getvalue()


def _mp4(frames: Sequence[Frame], rate: float) -> bytes:
    import imageio_ffmpeg

    height, width, _ = frames[0].shape
    padding = (0, height % 2), (0, width % 2), (0, 0)  # H.264 needs even sides.
    size = width + width % 2, height + height % 2
    with ScratchFolder() as folder:
        path = folder / "video.mp4"
        encoder = imageio_ffmpeg.write_frames(str(path), size, fps=rate, macro_block_size=2)
        with contextlib.closing(encoder):
            encoder.send(None)
            for frame in frames:
                encoder.send(np.pad(frame, padding, "edge").tobytes())
        return path.read_bytes()
