"""What happened among several people and who did it, learned from the events' labels alone."""

import math
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import jax
import numpy as np
from flax.traverse_util import flatten_dict
from jax import Array

from msbrnn_jax.config import InputKind, Sampling
from msbrnn_jax.data.dataset import Dataset
from msbrnn_jax.detection.encoded import Encoded, Encoder
from msbrnn_jax.detection.encoder import VideoEncoder
from msbrnn_jax.detection.result import Result
from msbrnn_jax.errors import InputError
from msbrnn_jax.methods.base import Method
from msbrnn_jax.methods.key_actors.network import EventNetwork, Scene
from msbrnn_jax.methods.key_actors.people import EveryPerson, scene_of
from msbrnn_jax.models.predictions import probabilities
from msbrnn_jax.models.saved import SavedModel
from msbrnn_jax.models.types import Variables
from msbrnn_jax.runtime.traces import jit_with_trace_cache

if TYPE_CHECKING:
    from msbrnn_jax.training.inputs.features import Features
    from msbrnn_jax.training.jobs import Job
    from msbrnn_jax.training.run_folder import Run

SHARPNESS = 3.0  # From margins, which aim at -1 and 1, to scores.
HOPS_IN_WINDOW = 4
WINDOWS_AT_ONCE = 16
SLOTS_STEP = 4  # Slots are padded to a multiple of this, so that few numbers are compiled.


def _network(model: SavedModel) -> EventNetwork:
    config = model.config
    return EventNetwork(
        num_classes=len(model.classes) + 1,
        projection=config.model.projection,
        hidden=config.model.hidden,
        attention=config.actors.attention,
        temperature=config.actors.temperature,
    )


def _attend(
    network: EventNetwork, outputs: str, variables: Variables, scene: Scene, mask: Array
) -> tuple[Array, Array]:
    margins, attention = network.bind(variables)(scene, mask)
    return probabilities(SHARPNESS * margins, outputs), attention


class EventScorer:
    """Slides a window along a video. Each chunk takes the mean of the windows that hold it."""

    def __init__(self, model: SavedModel, variables: Variables) -> None:
        self._model, self._variables = model, jax.device_put(variables)
        self._attend = jit_with_trace_cache(_attend, _network(model), model.config.model.outputs)

    def prepare(self, encoded: Encoded) -> Encoded:
        return encoded

    def result(self, video: str, prepared: Encoded) -> Result:
        config = self._model.config
        people = (prepared.vectors if prepared.boxes is None else prepared.boxes).shape[1]
        scene = scene_of(prepared, SLOTS_STEP * math.ceil(people / SLOTS_STEP))
        scores, attention = self._slide(scene)
        slots = attention.argmax(1)
        ids, boxes = slots, None
        if prepared.boxes is not None:
            chosen = prepared.boxes[np.arange(len(slots)), slots]
            ids, boxes = chosen[:, 4], chosen[:, :4]
        ids = np.where(scene["present"].any(1), ids, -1)
        return Result(
            video,
            self._model.classes,
            scores,
            Sampling.of(config).stride_s,
            prepared.duration_s,
            config.model.outputs,
            boxes,
            actors=np.column_stack([ids, attention.max(1)]),
        )

    def _slide(self, scene: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """A video's scores, as (chunks, classes), and its attention, as (chunks, slots)."""
        chunks, slots = scene["present"].shape
        window = self._model.config.temporal.window
        last_start = max(chunks - window, 0)
        starts = np.append(np.arange(0, last_start, max(1, window // HOPS_IN_WINDOW)), last_start)
        batch = WINDOWS_AT_ONCE if len(starts) > HOPS_IN_WINDOW else 1
        scores = np.zeros((chunks, len(self._model.classes) + 1))
        attention, counts = np.zeros((chunks, slots)), np.zeros((chunks, 1))
        for first in range(0, len(starts), batch):
            numbers = np.arange(first, first + batch)[:, None]
            rows = starts.take(numbers, mode="clip") + np.arange(window)
            mask = (rows < chunks) & (numbers < len(starts))
            inputs = {name: array.take(rows, 0, mode="clip") for name, array in scene.items()}
            window_scores, window_attention = self._attend(self._variables, inputs, mask)
            np.add.at(scores, rows[mask], np.asarray(window_scores)[mask])
            np.add.at(attention, rows[mask], np.asarray(window_attention)[mask])
            np.add.at(counts, rows[mask], 1)
        return (scores / counts).astype(np.float32), (attention / counts).astype(np.float32)


class KeyActors(Method):
    """Trains an `EventNetwork` on frozen features of the frame and of each person."""

    def encoder(self, model: SavedModel, block: int | None = None) -> Encoder:
        if not model.inputs.is_video:
            return super().encoder(model, block)
        return VideoEncoder(model.config, model.weights.get("streams", {}), block, EveryPerson)

    def train(self, run: "Run", model: SavedModel, dataset: Dataset) -> SavedModel:
        if model.inputs is InputKind.VIDEOS:
            raise InputError("method=key_actors needs the people's boxes: give data.boxes.")
        weights, features = self.frozen_features(model, dataset)
        return model._replace(
            weights=weights | {"head": run.stage("events", partial(_job, model, dataset, features))}
        )

    def scorer(self, model: SavedModel) -> EventScorer:
        return EventScorer(model, model.weights["head"])


def _job(model: SavedModel, dataset: Dataset, features: "Features") -> "Job":
    from msbrnn_jax.training.inputs.features import feature_statistics
    from msbrnn_jax.training.inputs.windows import Batch, Windows, cut_window
    from msbrnn_jax.training.jobs import Job
    from msbrnn_jax.training.losses import squared_hinge
    from msbrnn_jax.training.step import Objective
    from msbrnn_jax.training.validation import validator_for

    config, videos = model.config, dataset.split("train")
    shapes = [scene_of(features.of(video))["people"].shape for video in videos]
    slots = max(people for _, people, _ in shapes)
    largest_gb = 4e-9 * slots * max(chunks * width for chunks, _, width in shapes)

    @lru_cache(max(1, int(config.data.memory_gb / largest_gb)))
    def whole_video(number: int) -> Batch:
        encoded = features.of(videos[number])
        targets = features.targets(videos[number], encoded, model.classes)
        return {"inputs": scene_of(encoded, slots), "targets": targets}

    def read(number: int, first: int, count: int) -> Batch:
        return cut_window(whole_video(number), first, count)

    def scenes() -> Iterator[dict[str, np.ndarray]]:
        return (whole_video(number)["inputs"] for number in range(len(videos)))

    network = _network(model).clone(dropout_rate=config.temporal.dropout)
    example = jax.tree.map(lambda rows: rows[None], read(0, 0, 1)["inputs"])
    start = jax.jit(network.init)(jax.random.key(config.seed), example, np.ones((1, 1), bool))
    statistics = {
        "frame": feature_statistics(scene["frame"] for scene in scenes()),
        "people": feature_statistics(scene["people"][scene["present"]] for scene in scenes()),
    }
    return Job(
        "events",
        Objective(network, squared_hinge),
        jax.device_get(start) | {"scaling": flatten_dict(statistics, sep="_")},
        Windows([chunks for chunks, _, _ in shapes], read, config.temporal.window),
        config.temporal,
        config.seed,
        validator=validator_for(config, dataset, features, partial(EventScorer, model)),
    )


METHOD = KeyActors()
