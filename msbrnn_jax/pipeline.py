"""From video files to chunk features, in blocks of a fixed size so that one compilation serves."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

import jax
import numpy as np
from av import VideoFrame
from jax import Array
from jaxtyping import Float, UInt8

from msbrnn_jax.config import Config, Motion, Sampling
from msbrnn_jax.devices import on_cpu
from msbrnn_jax.errors import InputError
from msbrnn_jax.formats.video import Converter, Resampled
from msbrnn_jax.models.streams import Streams
from msbrnn_jax.models.weights import Variables, for_inference
from msbrnn_jax.motion.tracker import Heat, start_tracking, track
from msbrnn_jax.motion.trajectories import ChunkMotion, motion
from msbrnn_jax.motion.views import views
from msbrnn_jax.threads import CORES, in_threads
from msbrnn_jax.traces import jit_kept

T = TypeVar("T")


def default_block() -> int:
    """Chunks in a block: enough to fill an accelerator, but little padding for a CPU to work on."""
    return 8 if on_cpu() else 32


def overlapping_blocks(
    frames: Iterable[T], sampling: Sampling, chunks: int
) -> Iterator[tuple[list[T], int]]:
    """The frames that each block of chunks sees, and how many of its chunks lie in the video.

    The first and the last frame stand in for those beyond the video's ends.
    """
    size, advance = sampling.frames_for(chunks), chunks * sampling.stride
    held: list[T] = []
    for frame in frames:
        held += [frame] if held else [frame] * (sampling.span + 1)
        if len(held) == max(size, advance + 1):
            yield held[:size], chunks
            held = held[advance:]
    while len(held) > sampling.span:
        inside = -(-(len(held) - sampling.span) // sampling.stride)
        yield (held + held[-1:] * size)[:size], min(inside, chunks)
        held = held[advance:]


class Block(NamedTuple):
    """All that goes to the device for a block: luma for flow, and the central frames' colour."""

    luma: UInt8[np.ndarray, "frames height width"]
    colour: UInt8[np.ndarray, "block height width 3"]
    chunks: int


class Encoded(NamedTuple):
    """A video's vector for each chunk."""

    vectors: Float[np.ndarray, "chunks width"]
    duration_s: float


def read_blocks(video: Resampled, sampling: Sampling, chunks: int) -> Iterator[Block]:
    """Decode a video into blocks. Only the central frames are converted to colour."""
    size = sampling.height, sampling.width
    to_luma, to_colour = Converter("gray", size), Converter("rgb24", size)

    def convert(numbered: tuple[int, VideoFrame]) -> tuple[np.ndarray, np.ndarray | None]:
        number, frame = numbered
        return to_luma(frame), None if number % sampling.stride else to_colour(frame)

    # One thread scales a few thousand frames a second, which only a large machine outruns.
    converted = (
        in_threads(convert, enumerate(video), CORES // 4)
        if CORES >= 8
        else map(convert, enumerate(video))
    )
    for frames, inside in overlapping_blocks(converted, sampling, chunks):
        centres = [
            frames[sampling.span + min(n, inside - 1) * sampling.stride] for n in range(chunks)
        ]
        luma = np.stack([luma for luma, _ in frames])
        yield Block(luma, np.stack([rgb for _, rgb in centres if rgb is not None]), inside)


def encode_block(
    weights: Variables,
    heat: Heat,
    colour: UInt8[Array, "block height width 3"],
    moved: ChunkMotion,
    streams: Streams,
    sampling: Sampling,
    settings: Motion,
) -> tuple[Heat, Float[Array, "block features"]]:
    """Track, cut the views and run the CNNs, for one block."""
    heat, boxes = track(heat, moved, sampling, settings)
    return heat, cast(Array, streams.apply(weights, views(colour, moved, boxes, streams.model)))


class Encoder:
    """Runs the streams over videos. Decoding, flow and the CNNs each work on another block."""

    def __init__(self, config: Config, weights: Variables, block: int | None = None) -> None:
        self.block = block or default_block()
        self._sampling, streams = Sampling.of(config), Streams.of(config)
        self.weights = for_inference(streams, config.chunks.span, weights)
        self.motion = jit_kept(motion, self._sampling, config.motion.flow)
        self.encode_block = jit_kept(encode_block, streams, self._sampling, config.motion)

    def encode(
        self,
        paths: Iterable[Path],
        reduce: Callable[[Array], Array] = lambda features: features,
        advance: Callable[[float], object] = lambda seconds: None,
    ) -> Iterator[Encoded | InputError]:
        """Yield each video's features, or why it could not be read.

        `reduce` shrinks a block's features before they are kept, and `advance` hears of progress.
        """
        parts: list[Array | np.ndarray] = []
        heat, chunks = start_tracking(), 0
        for item, moved in in_threads(self._with_motion, self._blocks(paths), min(CORES, 8)):
            if isinstance(item, Block):
                heat, features = self.encode_block(self.weights, heat, item.colour, moved)
                parts.append(reduce(features))
                chunks += item.chunks
                if len(parts) > 1:
                    # Waiting for the block before keeps the device busy and its queue short.
                    parts[-2] = np.array(parts[-2])
                advance(item.chunks * self._sampling.stride_s)
            else:
                if isinstance(item, Resampled):
                    yield Encoded(np.concatenate(parts)[:chunks], item.duration_s)
                else:
                    yield item
                heat, parts, chunks = start_tracking(), [], 0

    def _blocks(self, paths: Iterable[Path]) -> Iterator[Block | Resampled | InputError]:
        """Each video's blocks, and then the finished video or its error."""
        for path in paths:
            video = Resampled(path, self._sampling.fps)
            try:
                yield from read_blocks(video, self._sampling, self.block)
                yield video
            except InputError as error:
                yield error

    def _with_motion(self, item: T) -> tuple[T, ChunkMotion | None]:
        if not isinstance(item, Block):
            return item, None
        return item, jax.block_until_ready(self.motion(item.luma))
