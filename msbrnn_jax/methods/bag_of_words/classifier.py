"""Classifying a whole clip or image from its bag of words: by SVM, nearest neighbour or themes."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import jax
import numpy as np
from jaxtyping import Float, Int

from msbrnn_jax.config import Config, Sampling, WordsConfig
from msbrnn_jax.data.dataset import Dataset
from msbrnn_jax.detection.descriptors import Descriptors
from msbrnn_jax.detection.encoded import Encoded
from msbrnn_jax.detection.result import Result
from msbrnn_jax.errors import InputError, errors_about
from msbrnn_jax.methods.bag_of_words.codebook import Codebook, fit_codebook, to_words, vocabulary
from msbrnn_jax.methods.bag_of_words.kernels import fit_svm, pairwise
from msbrnn_jax.methods.bag_of_words.theme_model import ThemeModel, fit_themes, log_likelihoods
from msbrnn_jax.methods.base import Method
from msbrnn_jax.models.saved import SavedModel
from msbrnn_jax.models.types import Variables
from msbrnn_jax.runtime import hosts

if TYPE_CHECKING:
    from msbrnn_jax.training.run_folder import Run

Bags = Float[np.ndarray, "bags words"]

SHARPNESS = 4.0  # Turns margins and distances into scores that add up to one.


def bag_of(descriptors: Descriptors, codebook: Codebook) -> Float[np.ndarray, " vocabulary"]:
    """How often each word of a codebook occurs among some descriptors."""
    words = to_words(descriptors, codebook).ravel()
    return np.bincount(words, minlength=vocabulary(codebook)).astype(np.float32)


def fit_classifier(
    bags: Bags, labels: Int[np.ndarray, " bags"], classes: int, words: WordsConfig, seed: int
) -> Variables:
    """Fit the classifier that `words` chooses, and return its arrays.

    Args:
        bags: Counts of words.
        labels: Each bag's class number.
        classes: The number of classes. Those without a bag are never predicted.
        words: The settings.
        seed: Of the theme model.
    """
    seen = np.bincount(labels, minlength=classes) > 0
    if words.classifier == "themes":
        model = jax.device_get(fit_themes(bags, labels, classes, words.themes, seed)[0])
        return model._asdict() | {"seen": seen}
    shares = bags / bags.sum(1, keepdims=True)
    distances = pairwise(shares, shares, "chi2")
    scale = np.array([distances.mean() or 1], np.float32)
    if words.classifier == "nearest":
        return {"shares": shares, "scale": scale, "labels": labels, "seen": seen}
    svms = [fit_svm(np.exp(-distances / scale), labels == n, words.cost) for n in range(classes)]
    weights, bias = (np.array(part, np.float32) for part in zip(*svms, strict=True))
    return {
        "shares": shares,
        "scale": scale,
        "weights": weights.T.copy(),
        "bias": bias,
        "seen": seen,
    }


def classify(bags: Bags, fitted: Variables) -> Float[np.ndarray, "bags classes"]:
    """Each bag's scores, which add up to one, from what `fit_classifier` returned."""
    if "themes" in fitted:
        model = ThemeModel(fitted["priors"], fitted["themes"])
        # Words are far from independent, so the likelihood is tempered to keep ranks meaningful.
        logits = np.stack([log_likelihoods(bag, model) / np.sqrt(bag.sum()) for bag in bags])
    else:
        shares = bags / bags.sum(1, keepdims=True)
        distances = pairwise(shares, fitted["shares"], "chi2") / fitted["scale"]
        if "weights" in fitted:
            logits = np.exp(-distances) @ fitted["weights"] + fitted["bias"]
        else:
            members = (fitted["labels"] == n for n in range(len(fitted["seen"])))
            logits = -np.stack([distances[:, rows].min(1, initial=1e9) for rows in members], 1)
    odds = np.where(fitted["seen"], SHARPNESS * logits, -np.inf)
    odds = np.exp(odds - odds.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)


class BagScorer:
    """The `Scorer` of bags of words. `describe` gives the local descriptors of some rows."""

    def __init__(self, model: SavedModel, describe: Callable[[np.ndarray], Descriptors]) -> None:
        if len(model.weights["classifier"]["seen"]) != len(model.classes):
            raise InputError(
                "The model's weights are not for the classes that its model.json names."
            )
        self._model, self._describe = model, describe

    def prepare(self, encoded: Encoded) -> Encoded:
        bag = bag_of(self._describe(encoded.vectors), self._model.weights["codebook"])
        return encoded._replace(vectors=bag[None])

    def result(self, video: str, prepared: Encoded) -> Result:
        scores = np.pad(
            classify(prepared.vectors, self._model.weights["classifier"]), [(0, 0), (0, 1)]
        )
        chunks = 1 if prepared.boxes is None else len(prepared.boxes)
        return Result(
            video,
            self._model.classes,
            scores.repeat(chunks, 0),
            Sampling.of(self._model.config).stride_s,
            prepared.duration_s,
            "clip",
            prepared.boxes,
        )


class BagOfWords(Method):
    """Fits a codebook to local descriptors, and a classifier to each clip's counts of words."""

    @abstractmethod
    def describe(self, config: Config, rows: Float[np.ndarray, "rows width"]) -> Descriptors:
        """The local descriptors of one clip or image."""

    def train(self, run: "Run", model: SavedModel, dataset: Dataset) -> SavedModel:
        config, videos = model.config, [v for v in dataset.split("train") if v.actions]
        if config.model.outputs != "clip":
            raise InputError(
                f"method={config.method} classifies whole clips: give a table of video,label, or a "
                "folder for each class. To find actions in time, see method=actoms."
            )
        weights, features = self.frozen_features(model, dataset)

        def fit() -> Variables:
            described = []
            for video in videos:
                with errors_about(video.path):
                    described.append(self.describe(config, features.of(video).vectors))
            codebook = fit_codebook(described, config.words, config.seed)
            bags = np.stack([bag_of(descriptors, codebook) for descriptors in described])
            labels = np.array([model.classes.index(video.actions[0][2]) for video in videos])
            fitted = fit_classifier(bags, labels, len(model.classes), config.words, config.seed)
            return {"codebook": codebook, "classifier": fitted}

        return model._replace(weights=weights | hosts.run_on_leader(fit))

    def scorer(self, model: SavedModel) -> BagScorer:
        return BagScorer(model, partial(self.describe, model.config))
