"""The order of a run: clips, streams, features, temporal, evaluation."""

import dataclasses
import logging
from functools import partial
from pathlib import Path

import jax

from msbrnn_jax.config import Config, Sampling
from msbrnn_jax.data.dataset import Dataset, load_dataset
from msbrnn_jax.data.features import Features
from msbrnn_jax.data.sampling import choose_chunks
from msbrnn_jax.errors import InputError
from msbrnn_jax.formats.files import read_json, write_json
from msbrnn_jax.formats.labels import SPLITS, write_predictions
from msbrnn_jax.formats.model import SavedModel, load_model, save_model
from msbrnn_jax.metrics import Metrics, evaluate
from msbrnn_jax.models.heads import Head
from msbrnn_jax.models.streams import Streams
from msbrnn_jax.models.weights import Variables, joined, part_of, starting_weights
from msbrnn_jax.report.timeline import save_timelines
from msbrnn_jax.runs import Run, open_run
from msbrnn_jax.scoring import Scorer, pooled
from msbrnn_jax.training.jobs import streams_job, temporal_job
from msbrnn_jax.training.objectives import ChunkClassifier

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
                "temporal", partial(temporal_job, config, dataset, features, joint_head)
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


def _train_streams(
    run: Run, config: Config, dataset: Dataset
) -> tuple[Variables, Variables | None]:
    """The streams' variables, and the head's if it was trained with them."""
    if config.streams.mode == "frozen":
        return starting_weights(Streams.of(config), config.chunks.span, config.seed), None
    if config.streams.mode == "joint":
        head = Head.of(config.model, dataset.classes, config.streams.dropout)
        trained = run.stage("streams", partial(streams_job, "streams", config, dataset, head))
        return part_of(trained, "streams"), part_of(trained, "head")
    alone: dict[str, Variables] = {}
    for stream in config.model.streams:
        own = dataclasses.replace(
            config, model=dataclasses.replace(config.model, streams=(stream,))
        )
        classifier = ChunkClassifier(len(dataset.classes) + 1, config.streams.dropout)
        trained = run.stage(stream, partial(streams_job, stream, own, dataset, classifier))
        alone[stream] = part_of(part_of(trained, "streams"), stream)
    return joined(alone), None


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
            metrics[split] = evaluate(dataset.truth(split), *predictions)
            shown = results[:TIMELINES], dataset.truth(split)
    save_timelines(run.folder / "timeline.png", *shown)
    write_json(run.folder / "metrics.json", metrics)
