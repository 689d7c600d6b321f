"""Frames into the bytes of a GIF or an MP4 file."""

import contextlib
import importlib.util
import io
import math
from collections.abc import Callable, Sequence

import numpy as np
import numpy.typing as npt

from berus.errors import UsageError, unknown
from berus.scratch import ScratchFolder

Frame = npt.NDArray[np.uint8]
"""[height, width, 3]"""

_LEAST_SIZE = 128
_FASTEST_GIF = 50
"""Frames a second. Browsers play a faster GIF at 10."""


def writer_for(format: str) -> Callable[[Sequence[Frame], float], bytes]:
    """A function of the frames and their rate."""
    writers = {"gif": _gif, "mp4": _mp4}
    if format not in writers:
        raise unknown("video format", str(format), writers)
    if format == "mp4" and importlib.util.find_spec("imageio_ffmpeg") is None:
        raise UsageError('MP4 needs `pip install imageio-ffmpeg`. Or record with format="gif".')
    return writers[format]


def enlarged(frame: Frame) -> Frame:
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
