"""Users' videos, decoded in order and timed by their time stamps."""

import math
import threading
from collections import deque
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream
from jaxtyping import UInt8

from msbrnn_jax.errors import InputError
from msbrnn_jax.formats.containers import (
    check_end,
    check_length,
    nominal_fps,
    opened,
    quarter_turns,
)

REORDERED_FRAMES = 16  # The most by which H.264 stores frames out of order.


class Shown(NamedTuple):
    """A decoded frame, and when it is on screen."""

    frame: av.VideoFrame
    start_s: float
    end_s: float


def _changeover_s(start_s: float, next_s: float, fps: float) -> float:
    """When a clock at `fps` stops taking one frame and takes the next."""
    return next_s - min(next_s - start_s, 1 / fps) / 2 + 1e-6


def _frames_for_clock(
    container: InputContainer, stream: VideoStream, fps: float
) -> Iterator[av.VideoFrame]:
    """Decode H.264, leaving out each frame that no tick takes and no other frame is built from."""
    tick, started, origin = float(stream.time_base or 0), False, None
    packets = container.demux(stream)
    ahead = deque(islice(packets, REORDERED_FRAMES))
    recent = deque((packet.pts for packet in ahead if packet.pts is not None), 3 * REORDERED_FRAMES)
    while ahead:
        packet, wanted = ahead.popleft(), True
        if (last := next(packets, None)) is not None:
            ahead.append(last)
            if last.pts is not None:
                recent.append(last.pts)
        if origin is not None and packet.pts is not None:
            # A neighbour that is not among these can only narrow the span, so no tick is missed.
            before = max((stamp for stamp in recent if stamp < packet.pts), default=-math.inf)
            after = min((stamp for stamp in recent if stamp > packet.pts), default=math.inf)
            times_s = [(stamp - origin) * tick for stamp in (before, packet.pts, after)]
            from_s, until_s = (_changeover_s(a, b, fps) for a, b in pairwise(times_s))
            wanted = math.ceil(from_s * fps) < until_s * fps
        stream.codec_context.skip_frame = "DEFAULT" if wanted else "NONREF"
        for frame in packet.decode():
            if not started:
                # In interlaced video a packet may be half of a frame.
                started, origin = True, None if frame.interlaced_frame else frame.pts
            yield frame


def decode(path: Path, fps: float | None = None) -> Iterator[Shown]:
    """The frames in order of display. Given `fps`, some that `Resampled` would drop are missing."""
    with opened(path) as (container, stream):
        stream.thread_type = "AUTO"
        tick, period_s = float(stream.time_base or 0), 1 / nominal_fps(stream)
        frames = container.decode(stream)
        exact_stamps = container.format.name.startswith(("mov,", "matroska"))
        if fps and exact_stamps and stream.codec_context.name == "h264":
            frames = _frames_for_clock(container, stream, fps)
        # AVI stores no presentation times, but frames leave the decoder in step with its clock.
        by_decoder_clock = container.format.name == "avi"
        origin_s, start_s, end_s = None, -math.inf, 0.0
        try:
            for frame in frames:
                stamp = frame.dts if by_decoder_clock else frame.pts
                if stamp is None:
                    start_s = end_s
                else:
                    # Where the clock jumps back, as in joined recordings, time carries on.
                    if origin_s is None or stamp * tick - origin_s <= start_s:
                        origin_s = stamp * tick - end_s
                    start_s = stamp * tick - origin_s
                stated_s = 0 if by_decoder_clock else frame.duration * tick
                end_s = start_s + (stated_s or period_s)
                check_length(path, end_s)
                yield Shown(frame, start_s, end_s)
        except av.FFmpegError as error:
            raise InputError(f"{path} is damaged after {end_s:.2f} s: {error.strerror}.") from None
        check_end(path, stream, end_s)


class Resampled:
    """A video's frame for each tick of a clock: the nearest, but a long pause holds its picture."""

    def __init__(self, path: Path, fps: float) -> None:
        self._path, self._fps = path, fps
        self.duration_s = math.nan  # Known once all frames have been taken.

    def __iter__(self) -> Iterator[av.VideoFrame]:
        frames, fps = decode(self._path, self._fps), self._fps
        ticks, current = 0, next(frames)
        for following in frames:
            while ticks / fps < _changeover_s(current.start_s, following.start_s, fps):
                yield current.frame
                ticks += 1
            current = following
        self.duration_s = round(current.end_s, 6)
        # Containers that count milliseconds would otherwise gain a frame by rounding.
        while ticks == 0 or ticks / fps < current.end_s - 1e-3:
            yield current.frame
            ticks += 1


class Converter(threading.local):
    """Turns frames into upright arrays of one pixel format and size. Threads may share one."""

    def __init__(self, pixels: str, size: tuple[int, int] | None = None) -> None:
        self._pixels, self._size = pixels, size
        self._reformatter = VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> UInt8[np.ndarray, "height width *rgb"]:
        turns = quarter_turns(frame)
        height, width = self._size[:: -1 if turns % 2 else 1] if self._size else (None, None)
        converted = self._reformatter.reformat(
            frame,
            width,
            height,
            self._pixels,
            interpolation="AREA",
            dst_color_range="JPEG",
            threads=1,
        )
        return np.rot90(converted.to_ndarray(), turns)


def read_frames(path: str | Path) -> Iterator[tuple[float, UInt8[np.ndarray, "height width 3"]]]:
    """Yield each frame of a video as (seconds, upright RGB array)."""
    convert = Converter("rgb24")
    for shown in decode(Path(path).expanduser()):
        yield shown.start_s, np.ascontiguousarray(convert(shown.frame))
