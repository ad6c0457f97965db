"""Choosing from the data what the settings leave open: rate, stride, width and outputs."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from msbrnn_jax.config import (
    BACKBONES,
    PRETRAINED,
    ChunkConfig,
    Config,
    InputKind,
    applies,
    check_settings,
    input_kind,
    replace_settings,
)
from msbrnn_jax.data.dataset import Dataset, Video
from msbrnn_jax.data.feature_files import feature_shape
from msbrnn_jax.errors import InputError, format_list
from msbrnn_jax.evaluation.metrics.events import default_tolerance
from msbrnn_jax.segments import co_occurring, is_clips, point_classes
from msbrnn_jax.training.setting_context import with_data_context

log = logging.getLogger(__name__)

LONGEST_STRIDE_S = 0.4  # The paper's.
FRAMES_IN_STRIDE = 6  # Likewise.
CHUNKS_IN_SHORT_ACTION = 2.5
FEATURE_CHUNKS_IN_SHORT_ACTION = 8  # They cost little, since no CNN runs on them.
CHUNKS_IN_TOLERANCE = 1.5
MOST_ROWS_IN_CHUNK = 256


def _short_action_s(videos: Sequence[Video]) -> float | None:
    """The length that a tenth of the actions are under, if any has a length."""
    lengths_s = [end - start for video in videos for start, end, _ in video.actions]
    lengths_s = [length for length in lengths_s if 0 < length < np.inf]
    return float(np.quantile(lengths_s, 0.1)) if lengths_s else None


def feature_stride(videos: Sequence[Video], tolerance_s: float | None) -> int:
    """The rows of users' features in a chunk, so that the head sees whole actions."""
    limits_s = []
    if short_s := _short_action_s(videos):
        limits_s.append(short_s / FEATURE_CHUNKS_IN_SHORT_ACTION)
    if tolerance_s:
        limits_s.append(tolerance_s / CHUNKS_IN_TOLERANCE)
    rows = round(min(limits_s, default=0) * videos[0].info.fps)
    return min(max(rows, 1), MOST_ROWS_IN_CHUNK)


def choose_chunks(
    chunks: ChunkConfig, videos: Sequence[Video], tolerance_s: float | None = None
) -> ChunkConfig:
    """Fill in what is unset, so that all but the shortest tenth of actions span a few chunks.

    If point events must be placed within `tolerance_s`, that spans a few chunks too.
    """
    short_s = _short_action_s(videos) or LONGEST_STRIDE_S
    finest_s = (tolerance_s or np.inf) / CHUNKS_IN_TOLERANCE
    stride_s = min(short_s / CHUNKS_IN_SHORT_ACTION, LONGEST_STRIDE_S, finest_s)

    # A whole fraction of the videos' own rate keeps the frames evenly spaced.
    native_fps = float(np.quantile([video.info.fps for video in videos], 0.5, method="lower"))
    skip = max(1, round(stride_s * native_fps / (chunks.stride or FRAMES_IN_STRIDE)))
    fps = chunks.fps or round(native_fps / skip, 9)

    aspect = float(np.clip(np.median([video.info.aspect for video in videos]), 1 / 4, 4))
    return dataclasses.replace(
        chunks,
        fps=fps,
        stride=chunks.stride or max(1, round(stride_s * fps)),
        width=chunks.width or max(16, 8 * round(chunks.height * aspect / 8)),
    )


def with_points(config: Config, sample: Path) -> Config:
    """Arrays of (time, points, 2 or 3) are taken for points."""
    shape = feature_shape(sample)
    if not config.points.dimensions and shape[2:] in ((2,), (3,)):
        return replace_settings(config, points={"dimensions": shape[2]})
    if not config.points.dimensions and (config.points.parts or config.points.origin is not None):
        raise InputError(
            f"{sample} does not say how many coordinates a point has: set points.dimensions."
        )
    return config


def with_data_facts(config: Config, dataset: Dataset) -> Config:
    """The settings, with all that the data says about which of them apply."""
    if input_kind(config) is InputKind.FEATURES:
        sample = next(video for video in dataset.videos if video.split != "test")
        config = with_points(config, sample.path)
    return with_data_context(config, dataset)


def _with_true_model(config: Config) -> Config:
    """Replace what a default or a shipped config says of the model, but this run cannot do."""
    backbone = config.model.backbone
    if not applies("model.backbone", config):
        return replace_settings(config, model={"fusion": "projection"})
    if backbone in (*PRETRAINED, "histograms"):
        return config
    if backbone not in BACKBONES:
        log.info("%s starts from random weights.", backbone)
    return replace_settings(config, model={"weights": "random"})


def resolve_settings(config: Config, dataset: Dataset) -> Config:
    """The settings with every choice made. Test videos have no say in them.

    It refuses a setting that the user changed, and that has no effect on this data.
    """
    config = with_data_facts(config, dataset)
    check_settings(config)
    config = _with_true_model(config)
    user_set = config.context.user_set
    if "model.streams" in user_set and "streams.colour_dropout" not in user_set:
        config = replace_settings(config, streams={"colour_dropout": 0.0})  # All of them stay.
    development = [video for video in dataset.videos if video.split != "test"]
    rows = [row for video in development for row in video.labels]
    chunks, outputs = config.chunks, config.model.outputs
    tolerance_s = (
        (config.data.tolerance or default_tolerance(rows)) if point_classes(rows) else None
    )
    if input_kind(config) is InputKind.FEATURES:
        native_fps = development[0].info.fps
        stride = feature_stride(development, tolerance_s) if config.method == "msb_rnn" else 1
        chunks = dataclasses.replace(chunks, fps=native_fps, stride=chunks.stride or stride)
    if outputs == "auto" and is_clips(rows):
        outputs = "clip"
    elif outputs == "auto" and (together := co_occurring(rows)):
        outputs = "independent"
        log.info("Some classes co-occur (%s), so each gets its own output.", format_list(together))
    if outputs == "clip" and (blank := [video.name for video in development if not video.spans]):
        raise InputError(
            f"A trimmed clip is never background, but {format_list(blank)} are. Make them a "
            "class, as by --data.rename='{background: other}', or label them 'not annotated' "
            "to leave them out."
        )
    heads = {"model.head": config.model.head, "streams.head": config.streams.head}
    if outputs != "clip" and any(v == "max_pool" and applies(k, config) for k, v in heads.items()):
        raise InputError("The head max_pool is for trimmed clips, with one label each.")
    config = replace_settings(
        config, model={"outputs": "exclusive" if outputs == "auto" else outputs}
    )
    return dataclasses.replace(config, chunks=choose_chunks(chunks, development, tolerance_s))
