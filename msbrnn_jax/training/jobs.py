"""What each stage trains, from where, and on which data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax

from msbrnn_jax.config import Config, Sampling, Schedule
from msbrnn_jax.data.clips import clip_records, clip_views, frame_windows, view_windows
from msbrnn_jax.data.dataset import Dataset
from msbrnn_jax.data.features import Features
from msbrnn_jax.data.windows import Windows
from msbrnn_jax.devices import AXIS, on_cpu
from msbrnn_jax.metrics import detection_metrics
from msbrnn_jax.models.heads import Head, start_head
from msbrnn_jax.models.streams import Streams, feature_width
from msbrnn_jax.models.weights import Variables, joined, starting_weights
from msbrnn_jax.scoring import Scorer
from msbrnn_jax.training.objectives import ChunkClassifier, OnViews


@dataclass(frozen=True)
class Job:
    """What to train. `validate` scores variables, higher being better; the best are the result."""

    name: str
    network: nn.Module
    start: Variables
    windows: Windows
    schedule: Schedule
    seed: int
    prepare: Callable[[Any], Any] | None = None
    validate: Callable[[Variables], float] | None = None


def streams_job(name: str, config: Config, dataset: Dataset, head: Head | ChunkClassifier) -> Job:
    """The streams and a head, on views of the training clips."""
    streams, sampling = Streams.of(config), Sampling.of(config)
    weights = starting_weights(streams, sampling.span, config.seed)
    width = feature_width(streams, weights, sampling.span)
    start = joined({"streams": weights, "head": start_head(head, width, config.seed)})
    network = OnViews(streams.clone(axis_name=AXIS), head, config.augment)

    records = clip_records(dataset.split("train"), dataset.classes, config)
    if on_cpu() and config.data.memory_gb:
        return Job(name, network, start, view_windows(records, config), config.streams, config.seed)

    def prepare(inputs: dict[str, jax.Array]) -> dict[str, jax.Array]:
        return clip_views(
            **inputs, sampling=sampling, preset=config.motion.flow, model=config.model
        )

    windows = frame_windows(records, config)
    return Job(name, network, start, windows, config.streams, config.seed, prepare)


def temporal_job(
    config: Config, dataset: Dataset, features: Features, start: Variables | None
) -> Job:
    """The head on fixed features, from `start` if it was trained with the streams."""
    training, validation = dataset.split("train"), dataset.split("validation")
    head = Head.of(config.model, dataset.classes, config.temporal.dropout)
    if start is None:
        scaling = features.scaling(training)
        start = start_head(head, len(scaling["mean"]), config.seed) | {"scaling": scaling}

    def validate(weights: Variables) -> float:
        scorer = Scorer(config, dataset.classes, weights)
        results = (scorer.from_features(video.name, features.of(video)) for video in validation)
        detections = [found for result in results for found in result.detections]
        return detection_metrics(dataset.truth("validation"), detections)["midpoint_map"]

    windows = features.windows(training, dataset.classes)
    chooser = validate if any(video.actions for video in validation) else None
    return Job("temporal", head, start, windows, config.temporal, config.seed, validate=chooser)
