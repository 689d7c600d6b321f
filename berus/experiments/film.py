"""Records all the episodes of an evaluation in one video."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path

import dm_env
import numpy as np

from berus.files import atomic_write
from berus.types import NestedArray
from berus.wrappers import EnvironmentWrapper
from berus.wrappers.camera import Camera
from berus.wrappers.video_encoders import GifEncoder, Mp4Encoder, encoder_for

MAX_GIF_BYTES = 2**29


def check_format(path: Path) -> None:
    encoder_for(path.suffix.lower().removeprefix("."))


@contextlib.contextmanager
def filmed(environment: dm_env.Environment, path: Path) -> Iterator[dm_env.Environment]:
    """The environment, wrapped. The file is written if the block ends without an error."""
    metadata = getattr(environment, "metadata", None)
    metadata = metadata if isinstance(metadata, dict) else {}
    camera, kind = Camera(environment), encoder_for(path.suffix.lower().removeprefix("."))
    with contextlib.closing(kind(metadata.get("render_fps") or camera.frame_rate)) as encoder:
        yield _Filmed(environment, camera, encoder)
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(encoder.finish())


class _Filmed(EnvironmentWrapper):
    def __init__(
        self, environment: dm_env.Environment, camera: Camera, encoder: GifEncoder | Mp4Encoder
    ) -> None:
        super().__init__(environment)
        self._camera, self._encoder = camera, encoder
        self._size: tuple[int, ...] = ()
        self._frames = 0

    def reset(self) -> dm_env.TimeStep:
        return self._record(self._environment.reset())

    def step(self, action: NestedArray) -> dm_env.TimeStep:
        return self._record(self._environment.step(action))

    def _record(self, timestep: dm_env.TimeStep) -> dm_env.TimeStep:
        from PIL import Image

        if self._encoder.held_bytes >= MAX_GIF_BYTES:
            return timestep
        frame = self._camera.frame(timestep.observation)
        self._size = self._size or frame.shape[:2]
        if frame.shape[:2] != self._size:
            frame = np.asarray(Image.fromarray(frame).resize((self._size[1], self._size[0])))
        self._encoder.add(frame)
        self._frames += 1
        if self._encoder.held_bytes >= MAX_GIF_BYTES:
            message = f"The GIF ends after {self._frames:,} frames. An .mp4 file has no limit."
            warnings.warn(message, stacklevel=2)
        return timestep
