"""The order of a run: clips, streams, features, temporal, evaluation."""

import logging
from functools import partial
from pathlib import Path

import jax

from msbrnn_jax.config import Config, Sampling, applies, input_kind, replace_settings
from msbrnn_jax.data.checks import dataset_warnings
from msbrnn_jax.data.dataset import Dataset, load_dataset
from msbrnn_jax.data.labels.intervals import SPLITS
from msbrnn_jax.detection.result import Result
from msbrnn_jax.errors import InputError
from msbrnn_jax.evaluation.metrics import Metrics
from msbrnn_jax.evaluation.report.exports import write_results
from msbrnn_jax.evaluation.report.page import write_report
from msbrnn_jax.evaluation.report.timeline import save_timelines
from msbrnn_jax.methods import method_of
from msbrnn_jax.models.saved import SavedModel, TrainingVideos, load_model, save_model
from msbrnn_jax.runtime import hosts
from msbrnn_jax.runtime.devices import check_batch
from msbrnn_jax.runtime.files import absolute, read_json, write_json
from msbrnn_jax.training.auto_settings import resolve_settings
from msbrnn_jax.training.curves import read_curves
from msbrnn_jax.training.place import with_box
from msbrnn_jax.training.run_folder import Run, open_run, resumed_inputs

log = logging.getLogger(__name__)

TIMELINES = 4


def run_folder(config: Config) -> Path:
    """The absolute place of a run."""
    if not config.workdir:
        raise InputError("Give a folder for the run: --workdir=RUN.")
    return absolute(config.workdir)


def train_detector(config: Config, shared: Path | None = None) -> dict[str, Metrics]:
    """Run every stage that is not finished, and return the metrics of each split.

    Args:
        config: The settings, as `parse_config` gives them.
        shared: Runs that are given the same folder reuse one another's trained streams.
    """
    folder = run_folder(config)
    hosts.join(config.hosts)
    if jax.process_count() > 1 and not config.data.cache:  # Each host's default one is its own.
        config = replace_settings(config, data={"cache": str((shared or folder) / "cache")})
    if config.data.folds and config.data.fold is None:
        raise InputError("Choose a data.fold, or run them all with msbrnn train or msbrnn ablate.")
    dataset = load_dataset(
        config.data, config.seed, hosts.map_across_hosts, config.method == "key_actors"
    )
    config, dataset = resumed_inputs(folder, config, dataset)
    config = with_box(resolve_settings(config, dataset), dataset)
    for section in ("streams", "temporal"):
        if applies(f"{section}.batch", config):
            check_batch(section, getattr(config, section))
    with open_run(folder, config, dataset, shared) as run:
        _describe(config, dataset)
        if not run.has("model"):
            _train(run, config, dataset)
        run.drop_stages()
        if not run.has("metrics.json"):
            model = load_model(run.model)
            config = replace_settings(config, model={"streams": model.config.model.streams})
            _evaluate(run, model._replace(config=config), dataset)
        return hosts.run_on_leader(lambda: read_json(folder / "metrics.json"))


def _train(run: Run, config: Config, dataset: Dataset) -> None:
    """Train the run's method, and save its model."""
    hosts.run_on_leader(lambda: (run.folder / "metrics.json").unlink(missing_ok=True))
    inputs = input_kind(config)
    assert inputs is not None
    untrained = SavedModel(
        config,
        dataset.classes,
        weights={},
        inputs=inputs,
        feature_width=dataset.feature_width,
        trained_on=_training_videos(dataset) if inputs.is_video else None,
        behaviour=run.behaviour or None,
    )
    model = method_of(config).train(run, untrained, dataset)
    hosts.run_on_leader(partial(save_model, run.model, model))


def _training_videos(dataset: Dataset) -> TrainingVideos:
    infos = [video.info for video in dataset.split("train")]
    aspects = [info.aspect for info in infos]
    return TrainingVideos(min(aspects), max(aspects), min(info.fps for info in infos))


def _describe(config: Config, dataset: Dataset) -> None:
    sampling = Sampling.of(config)
    for warning in dataset_warnings(dataset, config):
        log.warning("%s", warning)
    counts = ", ".join(f"{len(dataset.split(name))} {name}" for name in SPLITS)
    log.info("Videos: %s. Classes: %d.", counts, len(dataset.classes))
    size = f"{dataset.feature_width} features" if dataset.feature_width else None
    log.info(
        "Working at %s and %.4g fps, with a chunk every %d frames (%.2f s), on %d x %s.",
        size or f"{sampling.width}x{sampling.height}",
        sampling.fps,
        sampling.stride,
        sampling.stride_s,
        jax.device_count(),
        jax.devices()[0].device_kind,
    )


def _evaluate(run: Run, model: SavedModel, dataset: Dataset) -> None:
    """Score the saved model on each split. metrics.json comes last, and marks the run finished."""
    method = method_of(model.config)
    features, scorer = method.features(model), method.scorer(model)
    features.extract(dataset.videos)
    results: dict[str, list[Result]] = {
        split: features.results(videos, scorer)
        for split in SPLITS
        if (videos := dataset.split(split))
    }

    def write() -> None:
        metrics = {}
        for split, of_split in results.items():
            write_results(run.folder / "predictions" / split, of_split)
            metrics[split] = method.evaluate(model, dataset.split(split), of_split)
        last = list(results)[-1]
        save_timelines(run.folder / "timeline.png", results[last][:TIMELINES], dataset.truth(last))
        write_report(run.folder, model, dataset, results, metrics, read_curves(run.folder / "logs"))
        write_json(run.folder / "metrics.json", metrics)

    hosts.run_on_leader(write)
