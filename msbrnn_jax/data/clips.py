"""What the CNNs train on: short clips with the tracker's boxes, and the views made from them."""

import dataclasses
from collections.abc import Iterator, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import UInt8

from msbrnn_jax.config import Config, FlowPreset, Model, Sampling
from msbrnn_jax.data.cache import cache_folder, entry
from msbrnn_jax.data.dataset import Video
from msbrnn_jax.data.records import Record, Records
from msbrnn_jax.data.windows import Batch, Windows, cut, memoised, records_within
from msbrnn_jax.formats.clips import decode_clip, encode_clip
from msbrnn_jax.formats.video import Converter, Resampled
from msbrnn_jax.models.streams import blank_views
from msbrnn_jax.motion.flow import luma
from msbrnn_jax.motion.tracker import Boxes, start_tracking, track
from msbrnn_jax.motion.trajectories import ChunkMotion, motion
from msbrnn_jax.motion.views import Views, views
from msbrnn_jax.pipeline import overlapping_blocks
from msbrnn_jax.progress import progress
from msbrnn_jax.segments import chunk_targets
from msbrnn_jax.threads import CORES, in_threads

Frames = UInt8[Array, "frames height width 3"]

BLOCK = 8
WINDOWS_IN_CLIP = 4
LAYOUT = {"clip": ((None,), np.uint8), "boxes": ((None, 4), np.float32)}


@partial(jax.jit, static_argnames=("sampling", "preset"))
def _nearest_motion(frames: Frames, sampling: Sampling, preset: FlowPreset) -> ChunkMotion:
    """Motion to the two adjacent frames only, which is all that the tracker looks at."""
    spare = sampling.span - 1
    adjacent = dataclasses.replace(sampling, span=1)
    return motion(luma(frames[spare : len(frames) - spare]), adjacent, preset)


_track = jax.jit(track, static_argnames=("sampling", "settings"))


def _make_clips(
    videos: Sequence[Video], classes: Sequence[str], config: Config, length: int
) -> Iterator[Record]:
    sampling = Sampling.of(config)
    convert = Converter("rgb24", (sampling.height, sampling.width))

    def pieces() -> Iterator[tuple[Video, int, list[np.ndarray], int]]:
        for video in videos:
            frames = map(convert, Resampled(video.path, sampling.fps))
            for number, piece in enumerate(overlapping_blocks(frames, sampling, length)):
                yield video, number * length, *piece

    def encode(piece: tuple[Video, int, list[np.ndarray], int]) -> tuple[bytes, list[ChunkMotion]]:
        _, _, frames, chunks = piece
        starts = range(0, chunks * sampling.stride, BLOCK * sampling.stride)
        blocks = (np.stack(frames[at : at + sampling.frames_for(BLOCK)]) for at in starts)
        moved = [_nearest_motion(block, sampling, config.motion.flow) for block in blocks]
        return encode_clip(frames[: sampling.frames_for(chunks)]), jax.block_until_ready(moved)

    encoded = in_threads(lambda piece: (piece, *encode(piece)), pieces(), min(CORES, 8))
    with progress("clips", sum(video.info.duration_s for video in videos), "s") as bar:
        for (video, first, _, chunks), clip, moved in encoded:
            if first == 0:
                heat = start_tracking()
                most = int(video.info.duration_s / sampling.stride_s) + 1
                targets = chunk_targets(most, sampling.stride_s, video.labels, classes)
            boxes = []
            for block in moved:
                heat, found = _track(heat, block, sampling, config.motion)
                boxes.append(found)
            own = targets[first : first + chunks]
            yield {
                "clip": np.frombuffer(clip, np.uint8),
                "boxes": np.concatenate(boxes)[:chunks],
                "targets": np.pad(own, (0, chunks - len(own)), constant_values=len(classes)),
            }
            bar.update(chunks * sampling.stride_s)


def clip_records(videos: Sequence[Video], classes: Sequence[str], config: Config) -> Records:
    """The clips of some videos, from the cache if they are there."""
    length = BLOCK * -(-WINDOWS_IN_CLIP * config.streams.window // BLOCK)
    settings = dataclasses.asdict(config.chunks), dataclasses.asdict(config.motion), length, classes
    contents = [(video.content, video.actions) for video in videos]
    folder = entry(cache_folder(config.data.cache), "clips", settings, contents)
    return Records(folder, LAYOUT, partial(_make_clips, videos, classes, config, length))


@partial(jax.jit, static_argnames=("sampling", "preset", "model"))
def clip_views(
    frames: Frames, boxes: Boxes, sampling: Sampling, preset: FlowPreset, model: Model
) -> Views:
    """The views of consecutive chunks, in half precision: that is how they are kept."""
    centres = frames[sampling.span : -sampling.span : sampling.stride]
    made = views(centres, motion(luma(frames), sampling, preset), boxes, model)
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

    def read(number: int, first: int, count: int) -> Batch:
        window = _read_frames(records, sampling, number, first, count + -count % block)
        frames, boxes = window["inputs"]["frames"], window["inputs"]["boxes"]
        parts = [
            clip_views(
                frames[at * sampling.stride :][: sampling.frames_for(block)],
                boxes[at : at + block],
                *(sampling, config.motion.flow, config.model),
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
