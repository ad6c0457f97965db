"""What the CNNs train on: short clips with the tracker's boxes, and the views made from them."""

import dataclasses
from collections.abc import Iterator, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import UInt8

from msbrnn_jax.blocks import overlapping_blocks
from msbrnn_jax.config import Config, Model, Motion, Sampling
from msbrnn_jax.data.cache import cache_folder
from msbrnn_jax.data.dataset import Video
from msbrnn_jax.data.records import Record, Records, targets_layout
from msbrnn_jax.data.windows import Batch, Windows, cut, memoised, records_within
from msbrnn_jax.formats.clips import decode_clip, encode_clip
from msbrnn_jax.formats.video import Converter, Resampled
from msbrnn_jax.models.streams import blank_views
from msbrnn_jax.motion.flow import luma
from msbrnn_jax.motion.tracker import Boxes, start_tracking, track
from msbrnn_jax.motion.trajectories import ChunkMotion, motion
from msbrnn_jax.motion.views import Views, views
from msbrnn_jax.progress import progress
from msbrnn_jax.threads import CORES, in_threads
from msbrnn_jax.traces import jit_kept

Frames = UInt8[Array, "frames height width 3"]

BLOCK = 8
WINDOWS_IN_CLIP = 4
LAYOUT = {"clip": ((None,), np.uint8), "boxes": ((None, 4), np.float32)}


def _nearest_motion(frames: Frames, sampling: Sampling, settings: Motion) -> ChunkMotion:
    """Motion to the two adjacent frames only, which is all that the tracker looks at."""
    spare = sampling.span - 1
    adjacent = dataclasses.replace(sampling, span=1)
    return motion(luma(frames[spare : len(frames) - spare]), adjacent, settings)


def _make_clips(
    classes: Sequence[str], config: Config, length: int, videos: Sequence[Video]
) -> Iterator[Record]:
    sampling = Sampling.of(config)
    convert = Converter("rgb24", (sampling.height, sampling.width))

    def pieces() -> Iterator[tuple[Video, int, list[np.ndarray], int]]:
        for video in videos:
            frames = map(convert, Resampled(video.path, sampling.fps, video.info.fps))
            for number, piece in enumerate(overlapping_blocks(frames, sampling, length)):
                yield video, number * length, *piece

    def encode(piece: tuple[Video, int, list[np.ndarray], int]) -> tuple[bytes, list[ChunkMotion]]:
        video, _, frames, chunks = piece
        starts = range(0, 0 if video.people else chunks * sampling.stride, BLOCK * sampling.stride)
        blocks = (np.stack(frames[at : at + sampling.frames_for(BLOCK)]) for at in starts)
        moved = list(map(jit_kept(_nearest_motion, sampling, config.motion), blocks))
        return encode_clip(frames[: sampling.frames_for(chunks)]), jax.block_until_ready(moved)

    encoded = in_threads(lambda piece: (piece, *encode(piece)), pieces(), min(CORES, 8))
    for (video, first, _, chunks), clip, moved in encoded:
        if first == 0:
            heat, given = start_tracking(), video.people and video.people.union()
            most = int(video.info.duration_s / sampling.stride_s) + 1
            targets = video.targets(most, config, classes)
        boxes = [given.at((first + np.arange(chunks)) * sampling.stride_s)] if given else []
        for block in moved:
            heat, found = jit_kept(track, sampling, config.motion)(heat, block)
            boxes.append(found)
        yield {
            "clip": np.frombuffer(clip, np.uint8),
            "boxes": np.concatenate(boxes)[:chunks],
            "targets": targets.take(range(first, first + chunks), 0, mode="clip"),
        }


def clip_records(videos: Sequence[Video], classes: Sequence[str], config: Config) -> Records:
    """The clips of some videos, from the cache if they are there."""
    length = BLOCK * -(-WINDOWS_IN_CLIP * config.streams.window // BLOCK)
    outputs = config.model.outputs
    # The tracker does not see how motion is encoded.
    tracking = dataclasses.asdict(config.motion) | {"encoding": None}
    key = dataclasses.asdict(config.chunks), tracking, length, classes, outputs
    layout = {**LAYOUT, **targets_layout(classes, outputs)}
    make = partial(_make_clips, classes, config, length)
    return Records(cache_folder(config.data.cache), "clips", key, videos, layout, make)


def clip_views(
    frames: Frames, boxes: Boxes, sampling: Sampling, settings: Motion, model: Model
) -> Views:
    """The views of consecutive chunks, in half precision: that is how they are kept."""
    centres = frames[sampling.span : -sampling.span : sampling.stride]
    made = views(centres, motion(luma(frames), sampling, settings), boxes, model)
    return jax.tree.map(lambda view: view.astype(jnp.float16), made)


def _read_frames(
    records: Records, sampling: Sampling, number: int, first: int, count: int
) -> Batch:
    record = records[number]
    window = cut({"inputs": {"boxes": record["boxes"]}, "targets": record["targets"]}, first, count)
    span = first * sampling.stride, sampling.frames_for(count)
    window["inputs"]["frames"] = decode_clip(record["clip"].tobytes(), *span)
    return window


def frame_windows(records: Records, config: Config) -> Windows:
    """Windows of uint8 frames and boxes, for devices that make the views of each batch afresh."""
    read = partial(_read_frames, records, Sampling.of(config))
    return Windows(records.chunks, read, config.streams.window)


def view_windows(records: Records, config: Config) -> Windows:
    """Windows of views, kept in memory as far as the budget goes: on a CPU, flow costs the most."""
    sampling, block = Sampling.of(config), min(BLOCK, config.streams.window)
    make = jit_kept(clip_views, sampling, config.motion, config.model)

    def read(number: int, first: int, count: int) -> Batch:
        window = _read_frames(records, sampling, number, first, count + -count % block)
        frames, boxes = window["inputs"]["frames"], window["inputs"]["boxes"]
        parts = [
            make(
                frames[at * sampling.stride :][: sampling.frames_for(block)], boxes[at : at + block]
            )
            for at in range(0, count, block)
        ]
        inside = min(count, records.chunks[number] - first)
        made = jax.tree.map(lambda *rows: np.concatenate(rows)[:inside], *parts)
        return cut({"inputs": made, "targets": window["targets"][:inside]}, 0, count)

    chunk_bytes = 2 * sum(view.size for view in blank_views(config.model, sampling.span).values())
    fitting = records_within(records.chunks, chunk_bytes, config.data.memory_gb)
    kept = []
    with progress("views", fitting, "clips") as bar:
        for whole in in_threads(lambda n: read(n, 0, records.chunks[n]), range(fitting), CORES):
            kept.append(whole)
            bar.update()
    return Windows(records.chunks, memoised(read, kept), config.streams.window)
