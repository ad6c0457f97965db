"""From a video's chunk features to its scores, detections and segments."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from msbrnn_jax.config import Config, Sampling
from msbrnn_jax.models.heads import Head, probabilities
from msbrnn_jax.models.weights import Variables
from msbrnn_jax.pipeline import Encoded, default_block
from msbrnn_jax.segments import Segment, Timeline, decode_detections, decode_segments
from msbrnn_jax.traces import jit_kept


@dataclass(frozen=True, eq=False)
class Result:
    """What a detector found in one video. The last column of `scores` is background."""

    video: str
    classes: Sequence[str]
    scores: Float[np.ndarray, "chunks columns"]
    stride_s: float
    duration_s: float

    @property
    def times(self) -> Float[np.ndarray, " chunks"]:
        """The time of each row of `scores`, in seconds."""
        return np.arange(len(self.scores)) * self.stride_s

    @cached_property
    def detections(self) -> list[Segment]:
        """Candidates, best first, down to very unlikely ones: for ranking and mAP."""
        return decode_detections(self.scores, self._timeline, self.classes)

    @cached_property
    def segments(self) -> list[Segment]:
        """What happened when, in order of time."""
        return decode_segments(self.scores, self._timeline, self.classes)

    @property
    def _timeline(self) -> Timeline:
        return Timeline(self.video, self.times, self.stride_s, 0, self.duration_s)


def pooled(results: Sequence[Result]) -> tuple[list[Segment], list[Segment], dict[str, float]]:
    """The detections, segments and durations of several videos."""
    return (
        [found for result in results for found in result.detections],
        [found for result in results for found in result.segments],
        {result.video: result.duration_s for result in results},
    )


def _project(weights: Variables, features: Array, head: Head) -> Array:
    return head.bind(weights).project(features)


def _classify(weights: Variables, projected: Array, length: Array, head: Head) -> Array:
    real = jax.numpy.arange(len(projected)) < length
    return probabilities(head.bind(weights).classify(projected[None], real[None]))[0]


def _padded(rows: np.ndarray, length: int) -> np.ndarray:
    return np.pad(rows, [(0, length - len(rows)), (0, 0)])


class Scorer:
    """A trained head. Detection and validation both go through it, so their figures agree."""

    def __init__(self, config: Config, classes: Sequence[str], weights: Variables) -> None:
        head, self._weights = Head.of(config.model, classes), jax.device_put(weights)
        self._project, self._classify = jit_kept(_project, head), jit_kept(_classify, head)
        self._classes, self._stride_s = classes, Sampling.of(config).stride_s

    def project(self, features: Float[Array | np.ndarray, "block features"]) -> Array:
        return self._project(self._weights, features)

    def from_projected(self, video: str, projected: Encoded) -> Result:
        # Lengths are padded to powers of four, so that few of them are ever compiled.
        chunks, padded = len(projected.vectors), 64
        while padded < chunks:
            padded *= 4
        scores = self._classify(self._weights, _padded(projected.vectors, padded), np.int32(chunks))
        scores = np.asarray(scores)[:chunks].copy()
        return Result(video, self._classes, scores, self._stride_s, projected.duration_s)

    def from_features(self, video: str, features: Encoded) -> Result:
        chunks, block = len(features.vectors), default_block()
        blocks = (
            _padded(features.vectors[at : at + block], block) for at in range(0, chunks, block)
        )
        projected = np.concatenate([self.project(rows) for rows in blocks])[:chunks]
        return self.from_projected(video, features._replace(vectors=projected))
