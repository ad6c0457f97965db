"""Scoring a network on the validation videos while it trains."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from msbrnn_jax.config import Config
from msbrnn_jax.data.dataset import Dataset
from msbrnn_jax.detection.encoded import Scorer
from msbrnn_jax.detection.result import Result, gaps_of, pool_results
from msbrnn_jax.evaluation.metrics import evaluate, headline_name
from msbrnn_jax.models.types import Variables
from msbrnn_jax.segments import (
    CONFIDENT,
    Segment,
    classes_at,
    group_by,
    is_clips,
    unannotated_at,
    without_gaps,
)
from msbrnn_jax.training.inputs.features import Features


class Validator(NamedTuple):
    """`score` gives the figure named `metric` for some variables. Higher is better.

    Scores that are within `standard_error` of one another may differ by chance alone.
    """

    metric: str
    score: Callable[[Variables], float]
    standard_error: float = 0.0


def validator_for(
    config: Config, dataset: Dataset, features: Features, make_scorer: Callable[[Variables], Scorer]
) -> Validator | None:
    """A validator for the variables that `make_scorer` takes, if there are validation labels."""
    videos, truth = dataset.split("validation"), dataset.truth("validation")
    if not any(video.actions for video in videos):
        return None

    def score(weights: Variables) -> float:
        results = features.results(videos, make_scorer(weights))
        return validation_score(truth, results, config.data.tolerance)

    # That of a percentage near 50, which is the largest.
    standard_error = 50 / math.sqrt(sum(len(video.actions) for video in videos))
    return Validator(headline_name(truth), score, standard_error)


def validation_score(
    truth: Sequence[Segment], results: Sequence[Result], tolerance_s: float | None = None
) -> float:
    """Midpoint mAP, or event mAP for point events, guarded against answers that say nothing.

    On a few videos with an action in the middle, one detection over each whole video has an AP of
    100. So a class's AP falls to 0 as the share of the other time that it claims goes from a half
    to all.

    Args:
        truth: The labels of the validation videos.
        results: What the network found in them.
        tolerance_s: For point events. Default: chosen from the truth.
    """
    truth = without_gaps(truth, gaps_of(results))
    detections, _, durations_s = pool_results(results)
    metrics = evaluate(truth, detections, None, durations_s, tolerance_s=tolerance_s)
    claimed = {} if is_clips(truth) else _false_positive_rates(truth, results)
    aps = [
        row.get("event_ap", row.get("midpoint_ap")) * min(1.0, 2 * (1 - claimed.get(name, 0.0)))
        for name, row in metrics["per_class"].items()
    ]
    return float(np.mean(aps or [0.0]))


def _false_positive_rates(truth: Sequence[Segment], results: Sequence[Result]) -> dict[str, float]:
    """For each class, the share of the annotated chunks without it that are confident of it."""
    classes, actual = results[0].classes, group_by(truth, "video")
    claimed, others = np.zeros((2, len(classes)))
    for result in results:
        rows, times = actual[result.video], result.times
        annotated, of_class = ~unannotated_at(times, rows), group_by(rows, "label")
        for number, name in enumerate(classes):
            without = annotated & (classes_at(times, of_class.get(name, []), [name]) != 0)
            claimed[number] += np.sum(result.scores[without, number] > CONFIDENT)
            others[number] += without.sum()
    return dict(zip(classes, (claimed / others.clip(1)).tolist(), strict=True))
