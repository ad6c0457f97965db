"""Users' videos, decoded in order and timed by their time stamps."""

import math
import re
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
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

MAX_PIXELS = 8192 * 8192
MAX_DURATION_S = 7 * 24 * 3600
REORDERED_FRAMES = 16  # The most by which H.264 stores frames out of order.
MISSING_END_S = 0.5  # A file is cut short if it ends this long before its header says.


class VideoInfo(NamedTuple):
    """What is known of a video without decoding it all. `aspect` is upright width over height."""

    aspect: float
    fps: float
    duration_s: float


class Shown(NamedTuple):
    """A decoded frame, and when it is on screen."""

    frame: av.VideoFrame
    start_s: float
    end_s: float


@contextmanager
def _opened(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    if not path.is_file():
        raise InputError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    try:
        # A playlist posing as a video must not make us open anything but files.
        options = {"protocol_whitelist": "file"}
        with av.open(
            f"file:{path}", container_options=options, metadata_errors="replace"
        ) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, VideoStream) or stream.codec_context is None:
                raise InputError(f"{path} has no video stream that can be decoded.")
            if stream.disposition & stream.disposition.attached_pic:
                raise InputError(f"{path} has a cover picture, but no video.")
            if stream.width * stream.height > MAX_PIXELS:
                raise InputError(
                    f"{path} is {stream.width}x{stream.height}: the limit is 8192x8192."
                )
            yield container, stream
    except av.FFmpegError as error:
        raise InputError(f"{path} cannot be read as a video: {error.strerror}.") from None


def _rate(stream: VideoStream) -> float:
    return float(stream.guessed_rate or stream.average_rate or 25)


def _declared_s(stream: VideoStream) -> float:
    """The duration that the file states. Other containers than these have only an estimate."""
    tick = float(stream.time_base or 0)
    if stream.frames:
        return (stream.duration or 0) * tick
    clock = re.fullmatch(r"(\d+):(\d+):(\d+\.\d+)", stream.metadata.get("DURATION", ""))
    if clock and "matroska" in stream.container.format.name:
        hours, minutes, seconds = map(float, clock.groups())
        return 3600 * hours + 60 * minutes + seconds - (stream.start_time or 0) * tick
    return 0


def _check_end(path: Path, stream: VideoStream, end_s: float) -> None:
    if end_s == 0:
        raise InputError(f"{path} has no frames.")
    if end_s < (declared_s := _declared_s(stream)) - MISSING_END_S:
        raise InputError(f"{path} is cut short: it stops at {end_s:.2f} s of {declared_s:.2f} s.")


def _check_length(path: Path, end_s: float) -> None:
    if end_s > MAX_DURATION_S:
        raise InputError(f"{path} has time stamps past the limit of 7 days: split or re-encode it.")


def probe(path: Path) -> VideoInfo:
    """Check that a video opens and is whole, reading its packets but decoding only one frame."""
    with _opened(path) as (container, stream):
        stream.thread_count = 1
        tick, period_s = float(stream.time_base or 0), 1 / _rate(stream)
        first, packets, clock = None, 0, -math.inf
        stretches = [[math.inf, -math.inf]]  # A new one begins where the clock jumps back.
        for packet in container.demux(stream):
            first = first or next(iter(packet.decode()), None)
            stamp = packet.dts if container.format.name == "avi" else packet.pts
            packets += bool(packet.size) and not packet.is_discard
            if stamp is None or packet.is_discard:
                continue
            if packet.dts is not None:
                if packet.dts < clock - MISSING_END_S / tick:
                    stretches.append([math.inf, -math.inf])
                clock = packet.dts
            end_s = stamp * tick + ((packet.duration or 0) * tick or period_s)
            stretches[-1] = [min(stretches[-1][0], stamp * tick), max(stretches[-1][1], end_s)]
        duration_s = sum(max(end - start, 0) for start, end in stretches) or packets * period_s
        _check_end(path, stream, duration_s if first else 0)
        _check_length(path, duration_s)
        assert first is not None
        aspect = first.width * float(stream.sample_aspect_ratio or 1) / first.height
        # The nominal rate of a variable-rate file can be far above its real one.
        fps = 1 / period_s if 0.9 < packets * period_s / duration_s < 1.1 else packets / duration_s
        return VideoInfo(1 / aspect if _quarter_turns(first) % 2 else aspect, fps, duration_s)


def _changeover_s(start_s: float, next_s: float, fps: float) -> float:
    """When a clock at `fps` stops taking one frame and takes the next."""
    return next_s - min(next_s - start_s, 1 / fps) / 2 + 1e-6


def _frames_for_clock(
    container: InputContainer, stream: VideoStream, fps: float
) -> Iterator[av.VideoFrame]:
    """Decode H.264, leaving out each frame that no tick takes and no other frame is built from."""
    tick, first = float(stream.time_base or 0), None
    packets = container.demux(stream)
    ahead = deque(islice(packets, REORDERED_FRAMES))
    recent = deque((packet.pts for packet in ahead if packet.pts is not None), 3 * REORDERED_FRAMES)
    while ahead:
        packet, wanted = ahead.popleft(), True
        if (last := next(packets, None)) is not None:
            ahead.append(last)
            recent += [last.pts] * (last.pts is not None)
        if first is not None and not first.interlaced_frame and packet.pts is not None:
            # A neighbour that is not among these can only narrow the span, so no tick is missed.
            before = max((stamp for stamp in recent if stamp < packet.pts), default=-math.inf)
            after = min((stamp for stamp in recent if stamp > packet.pts), default=math.inf)
            times_s = [(stamp - first.pts) * tick for stamp in (before, packet.pts, after)]
            from_s, until_s = (_changeover_s(a, b, fps) for a, b in pairwise(times_s))
            wanted = math.ceil(from_s * fps) < until_s * fps
        stream.codec_context.skip_frame = "DEFAULT" if wanted else "NONREF"
        for frame in packet.decode():
            first = first or frame
            yield frame


def decode(path: Path, fps: float | None = None) -> Iterator[Shown]:
    """The frames in order of display. Given `fps`, some that `Resampled` would drop are missing."""
    with _opened(path) as (container, stream):
        stream.thread_type = "AUTO"
        tick, period_s = float(stream.time_base or 0), 1 / _rate(stream)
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
                end_s = start_s + (
                    period_s if by_decoder_clock else frame.duration * tick or period_s
                )
                _check_length(path, end_s)
                yield Shown(frame, start_s, end_s)
        except av.FFmpegError as error:
            raise InputError(f"{path} is damaged after {end_s:.2f} s: {error.strerror}.") from None
        _check_end(path, stream, end_s)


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


def _quarter_turns(frame: av.VideoFrame) -> int:
    return round(frame.rotation / 90)


class Converter(threading.local):
    """Turns frames into upright arrays of one pixel format and size. Threads may share one."""

    def __init__(self, pixels: str, size: tuple[int, int] | None = None) -> None:
        self._pixels, self._size = pixels, size
        self._reformatter = VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> UInt8[np.ndarray, "height width *rgb"]:
        turns = _quarter_turns(frame)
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
