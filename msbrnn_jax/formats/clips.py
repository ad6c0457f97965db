"""H.264 that we write ourselves, and so can seek in exactly."""

import io
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.stream import VideoStream
from jaxtyping import UInt8

Frame = UInt8[np.ndarray, "height width 3"]

# RGB, so that no colour matrix stands between writer and reader. Closed groups of pictures and no
# B-frames make every seek exact. At this quantiser the error is a fraction of a grey level.
_CLIP_OPTIONS = {"qp": "4", "preset": "ultrafast", "g": "8", "bf": "0", "threads": "1"}


def write_video(
    target: Path | io.BytesIO,
    frames: Iterable[Frame],
    fps: float,
    codec: str = "libx264",
    options: dict[str, str] | None = None,
) -> None:
    """Encode RGB frames as MP4."""
    # With its index at the front, a file plays in a browser before all of it has arrived.
    muxing = {"movflags": "faststart"} if isinstance(target, Path) else {}
    with av.open(target, "w", format="mp4", container_options=muxing) as container:
        stream = container.add_stream(codec, Fraction(fps).limit_denominator(1001), options)
        assert isinstance(stream, VideoStream)
        stream.pix_fmt = "rgb24" if codec == "libx264rgb" else "yuv420p"
        for number, frame in enumerate(frames):
            if number == 0:
                stream.height, stream.width = frame.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())


def encode_clip(frames: Iterable[Frame]) -> bytes:
    """A short, nearly lossless clip."""
    file = io.BytesIO()
    write_video(file, frames, 25, "libx264rgb", _CLIP_OPTIONS)
    return file.getvalue()


def decode_clip(clip: bytes, first: int, count: int) -> UInt8[np.ndarray, "count height width 3"]:
    """Consecutive frames from `encode_clip`. Past its end, the last frame is repeated.

    Users' videos never come here: decord returns wrong frames from several common formats.
    """
    import decord  # Only training needs it.

    reader = decord.VideoReader(io.BytesIO(clip), num_threads=1)
    frames = reader.get_batch(range(first, min(first + count, len(reader)))).asnumpy()
    return np.pad(frames, [(0, count - len(frames)), (0, 0), (0, 0), (0, 0)], "edge")
