"""Users' videos, decoded in order and timed by their time stamps."""

import math
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice, pairwise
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
from msbrnn_jax.formats.files import located
from msbrnn_jax.formats.stills import timed_pictures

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


def decode(
    path: Path, fps: float | None = None, folder_fps: float | None = None
) -> Iterator[Shown]:
    """The frames in order of display. Given `fps`, some that `Resampled` would drop are missing."""
    if path.is_dir():
        for picture, start_s, end_s in timed_pictures(path, folder_fps):
            check_length(path, end_s)
            yield Shown(next(_decode_file(picture, None)).frame, start_s, end_s)
    else:
        yield from _decode_file(path, fps)


def _decode_file(path: Path, fps: float | None) -> Iterator[Shown]:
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


class Ticker:
    """Gives each tick of a clock the nearest frame, but a long pause holds its picture."""

    def __init__(self, fps: float) -> None:
        self._fps, self._ticks = fps, 0
        self.last: Shown | None = None

    def push(self, shown: Shown) -> Iterator[av.VideoFrame]:
        """The frames of the ticks that this one settles."""
        before, self.last = self.last, shown
        if before:
            yield from self._until(before, _changeover_s(before.start_s, shown.start_s, self._fps))

    def finish(self) -> Iterator[av.VideoFrame]:
        if self.last:
            # Containers that count milliseconds would otherwise gain a frame by rounding.
            yield from self._until(self.last, max(self.last.end_s - 1e-3, 1e-9))

    def _until(self, shown: Shown, end_s: float) -> Iterator[av.VideoFrame]:
        while self._ticks / self._fps < end_s:
            self._ticks += 1
            yield shown.frame


class Resampled:
    """A video's frame for each tick of a clock."""

    def __init__(self, path: Path, fps: float, folder_fps: float | None = None) -> None:
        self._frames, self._fps = partial(decode, path, fps, folder_fps), fps
        self.duration_s = math.nan  # Known once all frames have been taken.

    def __iter__(self) -> Iterator[av.VideoFrame]:
        ticker = Ticker(self._fps)
        for shown in self._frames():
            yield from ticker.push(shown)
        self.duration_s = round(shown.end_s, 6)
        yield from ticker.finish()


def frames_near(
    path: Path, times_s: Sequence[float], folder_fps: float | None
) -> list[av.VideoFrame]:
    """The frames at a few close, rising times, for pictures. Seeking may be inexact."""
    if path.is_dir():
        pictures = timed_pictures(path, folder_fps)
        nearest = (min(pictures, key=lambda picture: abs(picture[1] - t)) for t in times_s)
        return [next(decode(picture)).frame for picture, *_ in nearest]
    found: list[av.VideoFrame] = []
    with opened(path) as (container, stream):
        tick, origin = float(stream.time_base or 1), stream.start_time or 0
        frame, half_s = next(container.decode(stream)), 0.5 / nominal_fps(stream)
        if times_s[0] > 1:
            container.seek(origin + int((times_s[0] - 1) / tick), stream=stream)
        for frame in chain([frame], container.decode(stream)):  # noqa: B020
            seconds = ((frame.pts or frame.dts or origin) - origin) * tick + half_s
            found += [frame for wanted_s in times_s[len(found) :] if wanted_s <= seconds]
            if len(found) == len(times_s):
                break
    return found + [frame] * (len(times_s) - len(found))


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


def read_frames(
    path: str | Path, fps: float | None = None
) -> Iterator[tuple[float, UInt8[np.ndarray, "height width 3"]]]:
    """Yield each frame as (seconds, upright RGB array). A folder of frames needs `fps`."""
    convert = Converter("rgb24")
    for shown in decode(located(path), folder_fps=fps):
        yield shown.start_s, np.ascontiguousarray(convert(shown.frame))
