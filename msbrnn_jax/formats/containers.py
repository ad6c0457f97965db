"""Opening users' videos, and checking that they are whole and within the limits."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream
from jaxtyping import Float

from msbrnn_jax.errors import InputError
from msbrnn_jax.formats.files import is_remote
from msbrnn_jax.formats.stills import timed_pictures

MAX_PIXELS = 8192 * 8192
MAX_DURATION_S = 7 * 24 * 3600
MISSING_END_S = 0.5  # A file is cut short if it ends this long before its header says.


class VideoInfo(NamedTuple):
    """What is known of a video without decoding it all. `aspect` is upright width over height."""

    aspect: float
    fps: float
    duration_s: float
    size: tuple[int, int] = (0, 0)  # Upright width and height in pixels.


@contextmanager
def opened(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    if not path.is_file():
        raise InputError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    try:
        # A playlist posing as a video must not make us open anything but files.
        options = {"protocol_whitelist": "file"}
        with (
            path.open("rb") if is_remote(path) else nullcontext(f"file:{path}") as source,
            av.open(source, "r", container_options=options, metadata_errors="replace") as container,
        ):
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


def nominal_fps(stream: VideoStream) -> float:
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


def check_end(path: Path, stream: VideoStream, end_s: float) -> None:
    if end_s == 0:
        raise InputError(f"{path} has no frames.")
    if end_s < (declared_s := _declared_s(stream)) - MISSING_END_S:
        raise InputError(f"{path} is cut short: it stops at {end_s:.2f} s of {declared_s:.2f} s.")


def check_length(path: Path, end_s: float) -> None:
    if end_s > MAX_DURATION_S:
        raise InputError(f"{path} has time stamps past the limit of 7 days: split or re-encode it.")


def quarter_turns(frame: av.VideoFrame) -> int:
    return round(frame.rotation / 90)


def _scan(path: Path, stream: VideoStream) -> tuple[av.VideoFrame, Float[np.ndarray, " frames+1"]]:
    """The first frame, and when each starts and the last ends, from the packets alone."""
    container, stream.thread_count = stream.container, 1
    assert isinstance(container, InputContainer)
    tick, period_s = float(stream.time_base or 0), 1 / nominal_fps(stream)
    first, packets, clock = None, 0, -math.inf
    stretches: list[list[tuple[float, float]]] = [
        []
    ]  # A new one begins where the clock jumps back.
    for packet in container.demux(stream):
        first = first or next(iter(packet.decode()), None)
        stamp = packet.dts if container.format.name == "avi" else packet.pts
        packets += bool(packet.size) and not packet.is_discard
        if stamp is None or packet.is_discard:
            continue
        if packet.dts is not None:
            if packet.dts < clock - MISSING_END_S / tick:
                stretches.append([])
            clock = packet.dts
        stretches[-1].append((stamp * tick, (packet.duration or 0) * tick or period_s))
    edges = [0.0]
    for spans in (np.array(stretch) for stretch in stretches if stretch):
        starts = np.sort(spans[:, 0])
        edges[-1:] = np.append(starts, spans.sum(1).max()) - starts[0] + edges[-1]
    duration_s = edges[-1] or packets * period_s
    check_end(path, stream, duration_s if first else 0)
    check_length(path, duration_s)
    assert first is not None
    # Some containers stamp only a few of their packets.
    return first, np.array(edges) if len(edges) > packets else np.linspace(
        0, duration_s, packets + 1
    )


def frame_times(path: Path) -> Float[np.ndarray, " frames+1"]:
    with opened(path) as (_, stream):
        return _scan(path, stream)[1]


def probe(path: Path, folder_fps: float | None = None) -> VideoInfo:
    """Check that a video opens and is whole, reading its packets but decoding only one frame."""
    if path.is_dir():
        pictures = timed_pictures(path, folder_fps)
        check_length(path, pictures[-1][2])
        return probe(pictures[0][0])._replace(fps=folder_fps or 0, duration_s=pictures[-1][2])
    with opened(path) as (_, stream):
        first, edges = _scan(path, stream)
        aspect = first.width * float(stream.sample_aspect_ratio or 1) / first.height
        # The nominal rate of a variable-rate file can be far above its real one.
        nominal, real = nominal_fps(stream), float((len(edges) - 1) / edges[-1])
        fps = nominal if 0.9 < real / nominal < 1.1 else real
        if quarter_turns(first) % 2:
            return VideoInfo(1 / aspect, fps, float(edges[-1]), (first.height, first.width))
        return VideoInfo(aspect, fps, float(edges[-1]), (first.width, first.height))
