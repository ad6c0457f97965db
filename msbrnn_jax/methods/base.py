"""What all methods have in common. Detection imports this, so what only training needs is lazy."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from msbrnn_jax.config import InputKind
from msbrnn_jax.data.dataset import Dataset, Video
from msbrnn_jax.data.footage import Footage
from msbrnn_jax.detection.encoded import Encoded, Encoder, Outcomes, ProgressCallback, Scorer
from msbrnn_jax.detection.encoder import VideoEncoder
from msbrnn_jax.detection.feature_input import PrecomputedFeatures
from msbrnn_jax.detection.result import Result, gaps_of, pool_results
from msbrnn_jax.errors import InputError, errors_about
from msbrnn_jax.evaluation.metrics import Metrics, evaluate
from msbrnn_jax.models.from_config import build_model
from msbrnn_jax.models.saved import SavedModel
from msbrnn_jax.models.types import Variables
from msbrnn_jax.models.weights import initial_cnn_variables

if TYPE_CHECKING:
    from msbrnn_jax.training.inputs.features import Features
    from msbrnn_jax.training.run_folder import Run


class Method(ABC):
    """A way to find actions: an encoder, a scorer, and how they are trained."""

    @abstractmethod
    def train(self, run: "Run", model: SavedModel, dataset: Dataset) -> SavedModel:
        """A model that has no weights yet, trained. `run` keeps the stages that are finished."""

    @abstractmethod
    def scorer(self, model: SavedModel) -> Scorer:
        """What turns a video's vectors into its result."""

    def encoder(self, model: SavedModel, block: int | None = None) -> Encoder:
        """What turns the model's kind of input into vectors, `block` chunks at a time."""
        if model.inputs is InputKind.FEATURES:
            assert model.feature_width
            return PrecomputedFeatures(model.config, model.feature_width)
        return VideoEncoder(model.config, model.weights.get("streams", {}), block)

    def pipeline(self, model: SavedModel, block: int | None = None) -> tuple[Encoder, Scorer]:
        """For detection: an encoder whose vectors are prepared already, and their scorer."""
        scorer = self.scorer(model)
        return _Preparing(self.encoder(model, block), scorer), scorer

    def features(self, model: SavedModel) -> "Features":
        """For training: the encoder's vectors, through the cache."""
        from msbrnn_jax.training.inputs.features import Features, UserFeatures

        if model.inputs is InputKind.FEATURES:
            return UserFeatures(model)
        return Features(model, partial(self.encoder, model))

    def frozen_features(self, model: SavedModel, dataset: Dataset) -> tuple[Variables, "Features"]:
        """For a method that trains no CNN: its weights so far, and every video's features."""
        model = with_frozen_streams(model)
        features = self.features(model)
        features.extract(dataset.videos)
        return model.weights, features

    def evaluate(
        self, model: SavedModel, videos: Sequence[Video], results: Sequence[Result]
    ) -> Metrics:
        """The metrics of some videos' results against their labels."""
        truth = [row for video in videos for row in video.labels]
        tolerance_s = model.config.data.tolerance
        return evaluate(
            truth, *pool_results(results), gaps=gaps_of(results), tolerance_s=tolerance_s
        )


def with_frozen_streams(model: SavedModel) -> SavedModel:
    """An untrained model with its CNNs' starting weights, if it takes video."""
    if not model.inputs.is_video:
        return model
    config = model.config
    streams = initial_cnn_variables(build_model(config), config.model.weights, config.seed)
    return model._replace(weights={"streams": streams})


class _Preparing:
    """An encoder, followed by a scorer's `prepare`."""

    def __init__(self, encoder: Encoder, scorer: Scorer) -> None:
        self._encoder, self._scorer = encoder, scorer

    def encode(self, videos: Sequence[Footage], on_progress: ProgressCallback) -> Outcomes:
        for footage, outcome in zip(videos, self._encoder.encode(videos, on_progress), strict=True):
            try:
                with errors_about(footage.path):
                    yield self._scorer.prepare(outcome) if isinstance(outcome, Encoded) else outcome
            except InputError as error:
                yield error
