"""What the CNNs train on: short clips with the tracker's boxes, and the views made from them."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import UInt8

from msbrnn_jax.config import Config, Sampling
from msbrnn_jax.data.dataset import Video
from msbrnn_jax.data.video.h264 import decode_grey_h264, decode_h264, encode_grey_h264, encode_h264
from msbrnn_jax.detection.blocks import Block, footage_blocks
from msbrnn_jax.models.from_config import build_model
from msbrnn_jax.motion.tracker import Boxes, start_tracking
from msbrnn_jax.motion.trajectories import ChunkMotion
from msbrnn_jax.motion.views import ViewMaker, Views
from msbrnn_jax.runtime.cache import cache_folder
from msbrnn_jax.runtime.progress import progress
from msbrnn_jax.runtime.threads import CORES, map_in_threads
from msbrnn_jax.runtime.traces import jit_with_trace_cache
from msbrnn_jax.training.inputs.records import Record, Records, targets_layout
from msbrnn_jax.training.inputs.windows import (
    Batch,
    Windows,
    cut_window,
    memoised,
    records_within,
    targets_at,
)

Luma = UInt8[Array, "frames height width"]

BLOCK = 8
WINDOWS_IN_CLIP = 4
# A clip holds what detection sends to the device: every frame's luma, and the centres' colour.
LAYOUT = {
    "luma": ((None,), np.uint8),
    "colour": ((None,), np.uint8),
    "boxes": ((None, 4), np.float32),
}


def _nearest_motion(view_maker: ViewMaker, luma: Luma) -> ChunkMotion:
    """Motion to the two adjacent frames only, which is all that the tracker looks at."""
    spare = view_maker.span - 1
    return dataclasses.replace(view_maker, span=1).motion(luma[spare : len(luma) - spare])


def _make_clips(
    classes: Sequence[str], config: Config, length: int, videos: Sequence[Video]
) -> Iterator[Record]:
    sampling, view_maker = Sampling.of(config), build_model(config).view_maker()
    nearest_motion = jit_with_trace_cache(_nearest_motion, view_maker)
    track = jit_with_trace_cache(ViewMaker.track, view_maker)

    def pieces() -> Iterator[tuple[Video, Block]]:
        for video in videos:
            blocks = footage_blocks(video.footage, sampling, length)
            yield from ((video, block) for block in blocks if isinstance(block, Block))

    def encode(piece: tuple[Video, Block]) -> tuple[Video, Block, Record, list[ChunkMotion]]:
        video, block = piece
        to_track = 0 if video.people or view_maker.region else block.chunks
        motions = [
            nearest_motion(block.luma[first * sampling.stride :][: sampling.frames_for(BLOCK)])
            for first in range(0, to_track, BLOCK)
        ]
        clips = {
            "luma": encode_grey_h264(block.luma[: sampling.frames_for(block.chunks)]),
            "colour": encode_h264(block.colour[: block.chunks]),
        }
        record = {name: np.frombuffer(clip, np.uint8) for name, clip in clips.items()}
        return video, block, record, jax.block_until_ready(motions)

    for video, block, record, motions in map_in_threads(encode, pieces(), min(CORES, 8)):
        assert block.numbers is not None
        if block.numbers[0] == 0:
            heat = start_tracking()
            chunks = int(video.info.duration_s / sampling.stride_s) + 1
            targets = video.targets(chunks, config, classes)
        boxes = [] if block.boxes is None else [block.boxes]
        if view_maker.region:
            boxes.append(np.tile(np.array(view_maker.region, np.float32), (block.chunks, 1)))
        for part in motions:
            heat, tracked = track(heat, part)
            boxes.append(tracked)
        numbers = block.numbers[: block.chunks]
        yield record | {
            "boxes": np.concatenate(boxes)[: block.chunks],
            "targets": targets_at(targets, numbers, block.gaps, sampling.stride_s),
        }


def clip_records(videos: Sequence[Video], classes: Sequence[str], config: Config) -> Records:
    """The clips of some videos, from the cache if they are there."""
    length = BLOCK * math.ceil(WINDOWS_IN_CLIP * config.streams.window / BLOCK)
    outputs = config.model.outputs
    # The tracker does not see how motion is encoded.
    tracking = dataclasses.asdict(config.motion) | {"encoding": None}
    key = dataclasses.asdict(config.chunks), tracking, length, classes, outputs
    layout = {**LAYOUT, **targets_layout(classes, outputs)}
    make = partial(_make_clips, classes, config, length)
    return Records(cache_folder(config.data.cache), "clips", key, videos, layout, make)


def clip_views(
    view_maker: ViewMaker, luma: Luma, colour: UInt8[Array, "chunks height width 3"], boxes: Boxes
) -> Views:
    """The views of consecutive chunks, in half precision: that is how they are kept."""
    views = view_maker.crop(colour, view_maker.motion(luma).trajectories, boxes)
    return jax.tree.map(lambda view: view.astype(jnp.float16), views)


def _read_frames(
    records: Records, sampling: Sampling, number: int, first: int, count: int
) -> Batch:
    record = records[number]
    window = cut_window(
        {"inputs": {"boxes": record["boxes"]}, "targets": record["targets"]}, first, count
    )
    span = first * sampling.stride, sampling.frames_for(count)
    window["inputs"]["luma"] = decode_grey_h264(record["luma"].tobytes(), *span)
    window["inputs"]["colour"] = decode_h264(record["colour"].tobytes(), first, count)
    return window


def frame_windows(records: Records, config: Config) -> Windows:
    """Windows of uint8 frames and boxes, for devices that make the views of each batch afresh."""
    read = partial(_read_frames, records, Sampling.of(config))
    return Windows(records.chunks, read, config.streams.window)


def view_windows(records: Records, config: Config) -> Windows:
    """Windows of views, kept in memory as far as the budget goes: on a CPU, flow costs the most."""
    sampling, block = Sampling.of(config), min(BLOCK, config.streams.window)
    view_maker = build_model(config).view_maker()
    make = jit_with_trace_cache(clip_views, view_maker)

    def read(number: int, first: int, count: int) -> Batch:
        window = _read_frames(records, sampling, number, first, block * math.ceil(count / block))
        luma, colour, boxes = (window["inputs"][name] for name in LAYOUT)
        parts = [
            make(
                luma[at * sampling.stride :][: sampling.frames_for(block)],
                colour[at : at + block],
                boxes[at : at + block],
            )
            for at in range(0, count, block)
        ]
        inside = min(count, records.chunks[number] - first)
        views = jax.tree.map(lambda *rows: np.concatenate(rows)[:inside], *parts)
        return cut_window({"inputs": views, "targets": window["targets"][:inside]}, 0, count)

    chunk_bytes = 2 * sum(view.size for view in view_maker.blank_views().values())
    fitting = records_within(records.chunks, chunk_bytes, config.data.memory_gb)
    kept = []
    with progress("views", fitting, "clips") as bar:
        for whole in map_in_threads(lambda n: read(n, 0, records.chunks[n]), range(fitting), CORES):
            kept.append(whole)
            bar.update()
    return Windows(records.chunks, memoised(read, kept), config.streams.window)
