"""Actom sequence models: detection from few examples, and where each phase of an action lies."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np

from msbrnn_jax.config import Config, Sampling
from msbrnn_jax.data.dataset import Dataset, Video
from msbrnn_jax.detection.descriptors import local_descriptors
from msbrnn_jax.detection.encoded import Encoded
from msbrnn_jax.detection.result import Result, gaps_of, pool_results
from msbrnn_jax.errors import InputError, errors_about
from msbrnn_jax.evaluation.matching import Matching
from msbrnn_jax.evaluation.metrics import Metrics, mean_ap
from msbrnn_jax.methods.actoms.model import evenly_spaced_actoms, slide
from msbrnn_jax.methods.actoms.table import read_actoms
from msbrnn_jax.methods.bag_of_words.codebook import fit_codebook, to_words, vocabulary
from msbrnn_jax.methods.base import Method
from msbrnn_jax.models.saved import SavedModel
from msbrnn_jax.models.types import Variables
from msbrnn_jax.runtime import hosts
from msbrnn_jax.runtime.progress import progress
from msbrnn_jax.segments import UNANNOTATED, Segment, group_by, without_gaps

if TYPE_CHECKING:
    from msbrnn_jax.training.run_folder import Run

PROTOCOL = (
    "For ov20_map a detection hits if its temporal IoU with an unmatched true action is at least "
    "0.2; for ovaa_map, if it covers all of that action's actoms."
)


def true_actoms(
    config: Config, videos: Sequence[Video], strict: bool
) -> dict[Segment, list[float]]:
    """Each action's actoms, in seconds: from the table, or else spread over it."""
    count, labels = config.actoms.count, {video.name: video.labels for video in videos}
    marked = read_actoms(config.data.actoms, labels, count, strict) if config.data.actoms else {}
    return {
        row: marked.get(row)
        or evenly_spaced_actoms(row.start, min(row.end, video.info.duration_s), count)
        for video in videos
        for row in video.labels
        if row.label not in ("", UNANNOTATED)
    }


def _in_rows(times_s: np.ndarray, encoded: Encoded, stride_s: float) -> np.ndarray:
    """Times as places among a video's rows, which leave out most of any long gap."""
    numbers, chunks = encoded.numbers(stride_s), times_s / stride_s
    return chunks - np.interp(chunks, numbers, numbers - np.arange(len(numbers)))


class ActomScorer:
    """The `Scorer` of actom models. Each class's threshold is scaled to a score of 0.5."""

    def __init__(self, model: SavedModel) -> None:
        self._config, self._classes = model.config, model.classes
        self._codebook = model.weights["codebook"]
        fitted = model.weights["classes"].items()
        if any(int(number) >= len(model.classes) for number, _ in fitted):
            raise InputError("The model's weights are for more classes than its model.json names.")
        self._fitted = {
            int(number): svm | {"table": jnp.asarray(svm["table"])} for number, svm in fitted
        }

    def prepare(self, encoded: Encoded) -> Encoded:
        described = local_descriptors(encoded.vectors, self._config.words, self._config.points)
        return encoded._replace(vectors=to_words(described, self._codebook))

    def result(self, video: str, prepared: Encoded) -> Result:
        settings, stride_s = self._config.actoms, Sampling.of(self._config).stride_s
        chunks = np.arange(len(prepared.vectors))
        middles, by_class = chunks[:: settings.step], []
        scores = np.zeros((len(chunks), len(self._classes) + 1), np.float32)
        for number, fitted in sorted(self._fitted.items()):
            summed, placed, kept = slide(prepared.vectors, fitted, settings)
            score = summed / (summed + fitted["threshold"])
            placed = (placed * stride_s).clip(0, prepared.duration_s).round(6)
            by_class.append(
                np.column_stack([np.full(len(kept), number), score[kept], placed[kept]])
            )
            scores[:, number] = np.interp(chunks, middles, score)
        scores[:, -1] = 1 - scores.max(1)
        candidates = np.vstack(by_class)
        candidates = candidates[np.argsort(-candidates[:, 1], kind="stable")]
        return Result(
            video,
            self._classes,
            scores,
            stride_s,
            prepared.duration_s,
            self._config.model.outputs,
            prepared.boxes,
            candidates=candidates,
        )


class ActomModel(Method):
    """Fits a codebook, and then an SVM and a prior over actoms' spacing for each class."""

    def train(self, run: "Run", model: SavedModel, dataset: Dataset) -> SavedModel:
        from msbrnn_jax.methods.actoms.fit import Recording, fit_class

        config, videos = model.config, dataset.split("train")
        if config.model.outputs == "clip":
            raise InputError("method=actoms finds actions in time: give labels with start and end.")
        actoms, stride_s = true_actoms(config, dataset.videos, True), Sampling.of(config).stride_s
        weights, features = self.frozen_features(model, dataset)
        described = []
        for video in videos:
            with errors_about(video.path):
                described.append(
                    local_descriptors(features.of(video).vectors, config.words, config.points)
                )
        codebook = hosts.run_on_leader(lambda: fit_codebook(described, config.words, config.seed))
        recordings = []
        for video, descriptors in zip(videos, described, strict=True):
            encoded = features.of(video)
            labels = without_gaps(video.labels, {video.name: [gap[:2] for gap in encoded.gaps]})
            of_class, layouts = group_by(labels, "label"), {}
            for name in of_class.keys() & set(model.classes):
                times = [
                    [r.start, *actoms[r], min(r.end, video.info.duration_s)] for r in of_class[name]
                ]
                layouts[name] = _in_rows(np.array(times), encoded, stride_s)
            unknown = np.reshape(
                [(row.start, row.end) for row in of_class.get(UNANNOTATED, [])], (-1, 2)
            )
            recordings.append(
                Recording(
                    to_words(descriptors, codebook), layouts, _in_rows(unknown, encoded, stride_s)
                )
            )
        trainable = [name for name in model.classes if any(name in r.layouts for r in recordings)]

        def fit(names: Sequence[str]) -> list[Variables]:
            with progress("actoms", len(names), "classes") as bar:
                fitted = []
                for name in names:
                    fitted.append(fit_class(recordings, name, vocabulary(codebook), config))
                    bar.update()
            return fitted

        numbers = (str(model.classes.index(name)) for name in trainable)
        weights |= {
            "codebook": codebook,
            "classes": dict(zip(numbers, hosts.map_across_hosts(trainable, fit), strict=True)),
        }
        return model._replace(weights=weights)

    def scorer(self, model: SavedModel) -> ActomScorer:
        return ActomScorer(model)

    def evaluate(
        self, model: SavedModel, videos: Sequence[Video], results: Sequence[Result]
    ) -> Metrics:
        metrics = super().evaluate(model, videos, results)
        metrics["protocol"]["actoms"] = PROTOCOL
        actoms = true_actoms(model.config, videos, False)
        truth = without_gaps([row for video in videos for row in video.labels], gaps_of(results))
        matching = Matching(truth, pool_results(results)[0])
        covers = [
            detection.start <= actoms[true][0] and actoms[true][-1] <= detection.end
            for detection, true in matching.pairs()
        ]
        return {
            "ov20_map": mean_ap(matching.by_iou(0.2)),
            "ovaa_map": mean_ap(matching.by_rule(covers)),
        } | metrics


METHOD = ActomModel()
