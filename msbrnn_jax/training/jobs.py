"""What each stage of MSB-RNN trains, from which weights, and on which data."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import flax.linen as nn

from msbrnn_jax.config import LSTM_HEADS, Config, TrainConfig, applies
from msbrnn_jax.data.dataset import Dataset
from msbrnn_jax.detection.scorer import HeadScorer
from msbrnn_jax.models.from_config import build_model
from msbrnn_jax.models.types import Variables
from msbrnn_jax.models.variables import merge_variables
from msbrnn_jax.models.weights import feature_width, initial_cnn_variables, initial_head_variables
from msbrnn_jax.runtime.devices import AXIS, on_cpu
from msbrnn_jax.training.augment import augment_features, augment_views
from msbrnn_jax.training.chunk_classifier import ChunkClassifier, LinearHead
from msbrnn_jax.training.inputs.clips import clip_records, clip_views, frame_windows, view_windows
from msbrnn_jax.training.inputs.features import Features, feature_statistics
from msbrnn_jax.training.inputs.windows import Windows
from msbrnn_jax.training.losses import Loss, cross_entropy
from msbrnn_jax.training.step import Objective
from msbrnn_jax.training.validation import Validator, validator_for

TCN_SMOOTHING = 0.15


@dataclass(frozen=True)
class Job:
    """One network to train.

    Attributes:
        name: For messages and the progress bar.
        objective: The network and its loss.
        start: Its variables before the first update.
        windows: The training examples.
        schedule: How long and how fast it trains.
        seed: Of the examples' order, dropout and augmentation.
        prepare: Turns one window's inputs into the network's, on the device.
        validator: If given, earlier variables are the result if it scores them clearly better.
        starts_trained: Whether `start` may be those.
    """

    name: str
    objective: Objective
    start: Variables
    windows: Windows
    schedule: TrainConfig
    seed: int
    prepare: Callable[[Any], Any] | None = None
    validator: Validator | None = None
    starts_trained: bool = False


def streams_seed(config: Config) -> int:
    """The seed of the CNNs."""
    return config.seed if config.streams.seed is None else config.streams.seed


def _loss(schedule: TrainConfig, head: str) -> Loss:
    if head == "max_pool":
        return cross_entropy  # It says the same at every chunk, so there is nothing to smooth.
    smoothing = schedule.smoothing
    if smoothing is None:
        smoothing = TCN_SMOOTHING if head == "tcn" else 0.0
    return partial(cross_entropy, smoothing=smoothing)


def streams_job(name: str, config: Config, dataset: Dataset) -> Job:
    """The job that trains the CNNs on views of the training clips.

    In joint mode the network is the whole `MSBRNN`, with `streams.head`. Otherwise the CNNs get a
    linear classifier of single chunks.
    """
    schedule, seed = config.streams, streams_seed(config)
    model = build_model(config, dataset.classes)
    cnn_variables = initial_cnn_variables(model, config.model.weights, seed)
    width = feature_width(model, cnn_variables)
    model = model.clone(axis_name=AXIS, rematerialise=schedule.rematerialise)
    network: nn.Module
    head: nn.Module
    if schedule.mode == "joint":
        model = model.clone(head=schedule.head, dropout_rate=schedule.dropout)
        if applies("streams.colour_dropout", config):
            model = model.clone(colour_dropout_rate=schedule.colour_dropout)
        network, head, loss = model, model.make_head(), _loss(schedule, schedule.head)
    else:
        head = LinearHead(model.num_classes, schedule.dropout)
        network, loss = ChunkClassifier(model.make_cnn(), head), _loss(schedule, "none")
    objective = Objective(network, loss, partial(augment_views, settings=config.augment))
    start = merge_variables(
        {"streams": cnn_variables, "head": initial_head_variables(head, width, seed)}
    )

    records = clip_records(dataset.split("train"), dataset.classes, config)
    prepare = None
    if on_cpu() and config.data.memory_gb:
        windows = view_windows(records, config)
    else:
        windows = frame_windows(records, config)

        def prepare(inputs: dict[str, Any]) -> dict[str, Any]:
            return clip_views(model.view_maker(), **inputs)

    windows.repeat_rare(records.targets(), len(dataset.classes), schedule.balance)
    return Job(name, objective, start, windows, schedule, seed, prepare)


def temporal_job(
    config: Config, dataset: Dataset, features: Features, joint_head: Variables | None
) -> Job:
    """The job that trains the projection and the temporal network on fixed chunk features.

    Args:
        config: Resolved settings.
        dataset: The videos and their labels.
        features: Their features.
        joint_head: The variables of the head that the CNNs were trained with, if there was one.
            This head starts from all of them that fit. Otherwise it starts at random, and its
            input is standardised with the training features' mean and standard deviation.
    """
    videos, schedule = dataset.split("train"), config.temporal
    head = build_model(config, dataset.classes).clone(dropout_rate=schedule.dropout).make_head()
    start = initial_head_variables(head, features.of(videos[0]).vectors.shape[1], config.seed)
    heads = {config.streams.head, config.model.head}
    if joint_head is None:
        start["scaling"] = feature_statistics(features.of(video).vectors for video in videos)
    elif len(heads) == 1 or heads <= set(LSTM_HEADS):
        start = _warm_start(start, joint_head)
    else:  # Two kinds of network may use one name for different things.
        params = joint_head["params"].items()
        projections = {name: layer for name, layer in params if name.startswith("projections")}
        start = _warm_start(start, {"params": projections})
    objective = Objective(head, _loss(schedule, config.model.head))
    if applies("augment.features", config) and (strength := config.augment.features):
        change = partial(augment_features, scaling=start["scaling"], strength=strength)
        objective = objective._replace(augment=change)
    make_scorer = partial(HeadScorer, config, dataset.classes)
    return Job(
        "temporal",
        objective,
        start,
        features.windows(videos, dataset.classes),
        schedule,
        config.seed,
        validator=validator_for(config, dataset, features, make_scorer),
        starts_trained=joint_head is not None and len(heads) == 1,
    )


def _warm_start(fresh: Any, trained: Any) -> Any:
    """Fresh variables, with trained ones in place of those that have the same path and shape."""
    if not isinstance(fresh, dict):
        return trained if fresh.shape == trained.shape else fresh
    return {
        name: _warm_start(tree, trained[name]) if name in trained else tree
        for name, tree in fresh.items()
    }
