"""The order of a run: clips, streams, features, temporal, evaluation."""

import dataclasses
import logging
from functools import partial
from pathlib import Path

import jax

from msbrnn_jax.config import Config, Sampling
from msbrnn_jax.data.clips import clip_records, clip_views, frame_windows, view_windows
from msbrnn_jax.data.dataset import Dataset, Video, load_dataset
from msbrnn_jax.data.features import Features
from msbrnn_jax.data.sampling import choose_chunks
from msbrnn_jax.devices import AXIS, on_cpu
from msbrnn_jax.errors import InputError
from msbrnn_jax.formats.files import read_json, write_json
from msbrnn_jax.formats.labels import SPLITS, write_predictions
from msbrnn_jax.formats.model import SavedModel, load_model, save_model
from msbrnn_jax.metrics import Metrics, detection_metrics, evaluate
from msbrnn_jax.models.heads import Head, start_head
from msbrnn_jax.models.streams import Streams, blank_views
from msbrnn_jax.models.weights import Variables, starting_weights
from msbrnn_jax.report.timeline import save_timelines
from msbrnn_jax.runs import Run, open_run
from msbrnn_jax.scoring import Scorer, pooled
from msbrnn_jax.segments import Segment
from msbrnn_jax.training.loop import Job
from msbrnn_jax.training.objectives import ChunkClassifier, OnViews

log = logging.getLogger(__name__)

TIMELINES = 4


def train_detector(config: Config) -> dict[str, Metrics]:
    """Run every stage that is not finished, and return the metrics of each split."""
    if not config.workdir:
        raise InputError("Give a folder for the run: --workdir=RUN.")
    folder = Path(config.workdir).expanduser().absolute()
    dataset = load_dataset(config.data, config.seed)
    seen = [video for video in dataset.videos if video.split != "test"]
    config = dataclasses.replace(config, chunks=choose_chunks(config.chunks, seen))
    with open_run(folder, config, dataset) as run:
        _describe(config, dataset)
        if not run.model.exists():
            (folder / "metrics.json").unlink(missing_ok=True)
            streams, joint_head = _train_streams(run, config, dataset)
            features = Features(config, streams)
            features.extract(dataset.videos)
            head = run.stage(
                "temporal", partial(_temporal_job, config, dataset, features, joint_head)
            )
            weights = {"streams": streams, "head": head}
            save_model(run.model, SavedModel(config, dataset.classes, weights))
        run.drop_stages()
        if not (folder / "metrics.json").exists():
            _evaluate(run, config, dataset)
        return read_json(folder / "metrics.json")


def _describe(config: Config, dataset: Dataset) -> None:
    sampling = Sampling.of(config)
    counts = ", ".join(f"{len(dataset.split(name))} {name}" for name in SPLITS)
    log.info("Videos: %s. Classes: %d.", counts, len(dataset.classes))
    log.info(
        "Working at %dx%d and %.4g fps, with a chunk every %d frames (%.2f s), on %d x %s.",
        *(sampling.width, sampling.height, sampling.fps, sampling.stride, sampling.stride_s),
        *(jax.local_device_count(), jax.devices()[0].device_kind),
    )


def _part(variables: Variables, name: str) -> Variables:
    """The variables of one sub-module."""
    return {kind: values[name] for kind, values in variables.items() if name in values}


def _joined(parts: dict[str, Variables]) -> Variables:
    """The variables of a module, from those of its sub-modules."""
    kinds = {kind for part in parts.values() for kind in part}
    return {
        kind: {name: part[kind] for name, part in parts.items() if kind in part} for kind in kinds
    }


def _train_streams(
    run: Run, config: Config, dataset: Dataset
) -> tuple[Variables, Variables | None]:
    """The streams' variables, and the head's if it was trained with them."""
    if config.streams.mode == "frozen":
        return starting_weights(Streams.of(config), config.chunks.span, config.seed), None
    if config.streams.mode == "joint":
        head = Head.of(config.model, dataset.classes, config.streams.dropout)
        trained = run.stage("streams", partial(_streams_job, "streams", config, dataset, head))
        return _part(trained, "streams"), _part(trained, "head")
    alone: dict[str, Variables] = {}
    for stream in config.model.streams:
        own = dataclasses.replace(
            config, model=dataclasses.replace(config.model, streams=(stream,))
        )
        classifier = ChunkClassifier(len(dataset.classes) + 1, config.streams.dropout)
        trained = run.stage(stream, partial(_streams_job, stream, own, dataset, classifier))
        alone[stream] = _part(_part(trained, "streams"), stream)
    return _joined(alone), None


def _streams_job(name: str, config: Config, dataset: Dataset, head: Head | ChunkClassifier) -> Job:
    streams, sampling = Streams.of(config), Sampling.of(config)
    weights = starting_weights(streams, sampling.span, config.seed)
    width = jax.eval_shape(streams.apply, weights, blank_views(config.model, sampling.span)).shape[
        -1
    ]
    start = _joined({"streams": weights, "head": start_head(head, width, config.seed)})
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


def _truth(videos: list[Video]) -> list[Segment]:
    return [row for video in videos for row in video.labels]


def _temporal_job(
    config: Config, dataset: Dataset, features: Features, start: Variables | None
) -> Job:
    training, validation = dataset.split("train"), dataset.split("validation")
    head = Head.of(config.model, dataset.classes, config.temporal.dropout)
    if start is None:
        scaling = features.scaling(training)
        start = start_head(head, len(scaling["mean"]), config.seed) | {"scaling": scaling}

    def validate(weights: Variables) -> float:
        scorer = Scorer(config, dataset.classes, weights)
        results = (scorer.from_features(video.name, features.of(video)) for video in validation)
        detections = [found for result in results for found in result.detections]
        return detection_metrics(_truth(validation), detections)["midpoint_map"]

    windows = features.windows(training, dataset.classes)
    chooser = validate if any(video.actions for video in validation) else None
    return Job("temporal", head, start, windows, config.temporal, config.seed, validate=chooser)


def _evaluate(run: Run, config: Config, dataset: Dataset) -> None:
    """Score the saved model on each split. metrics.json comes last, and marks the run finished."""
    model = load_model(run.model)
    features = Features(config, model.weights["streams"])
    features.extract(dataset.videos)
    scorer = Scorer(config, model.classes, model.weights["head"])
    metrics = {}
    for split in SPLITS:
        if videos := dataset.split(split):
            results = [scorer.from_features(video.name, features.of(video)) for video in videos]
            predictions = pooled(results)
            write_predictions(run.folder / "predictions" / split, *predictions)
            metrics[split] = evaluate(_truth(videos), *predictions)
            shown = results[:TIMELINES], _truth(videos)
    save_timelines(run.folder / "timeline.png", *shown)
    write_json(run.folder / "metrics.json", metrics)
