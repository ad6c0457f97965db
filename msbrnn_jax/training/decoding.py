"""Fitting a model's decoder: lengths from the training labels, and a cost from validation."""

import dataclasses
import logging
import math
from collections.abc import Sequence

import numpy as np

from msbrnn_jax.decoding.fitted import Decoder
from msbrnn_jax.detection.result import Result, gaps_of
from msbrnn_jax.evaluation.metrics import evaluate
from msbrnn_jax.segments import Segment, group_by, is_action, point_classes

log = logging.getLogger(__name__)

SWITCH_COSTS = (0.3, 0.1, 0.6, 0.03, 1.2)  # The first is the default. Of equals, the earlier wins.
LEAST_LOG_STD = 0.2
WIDE_LOG_STD = 0.7  # What is assumed before any length is seen. It counts as one example.
SEGMENT_METRICS = ("f1@25", "f1@50", "frame_accuracy")


def decoder_from_lengths(truth: Sequence[Segment], classes: Sequence[str]) -> Decoder:
    """A decoder with each class's lengths in some labels, and the default cost."""
    points = point_classes(truth)
    lasting = group_by((row for row in truth if 0 < row.end - row.start < np.inf), "label")
    typical_s, log_std = [], []
    for name in classes:
        lengths_s = [row.end - row.start for row in lasting.get(name, [])] or [1.0]
        logs = np.log(lengths_s)
        variance = float(logs.var()) + WIDE_LOG_STD**2 / len(logs)
        typical_s.append(0.0 if name in points else math.exp(logs.mean()))
        log_std.append(math.sqrt(variance + LEAST_LOG_STD**2))
    return Decoder(typical_s, log_std, SWITCH_COSTS[0])


def with_best_cost(
    decoder: Decoder, truth: Sequence[Segment], results: Sequence[Result]
) -> Decoder:
    """The decoder with the switch cost that segments some videos best.

    Args:
        decoder: From `decoder_from_lengths`.
        truth: The labels of the validation videos. With no action in them, the cost stays.
        results: What the network found in those videos.
    """
    durations_s = {result.video: result.duration_s for result in results}

    def score(candidate: Decoder) -> float:
        decoded = (dataclasses.replace(result, decoder=candidate) for result in results)
        segments = [segment for result in decoded for segment in result.segments]
        metrics = evaluate(truth, None, segments, durations_s, gaps_of(results))
        return sum(metrics.get(name) or 0.0 for name in SEGMENT_METRICS)

    if any(row.start < row.end and is_action(row) for row in truth):
        decoder = max((decoder._replace(switch_cost=cost) for cost in SWITCH_COSTS), key=score)
        log.info(
            "Segments are decoded with switch cost %g, the best on validation.", decoder.switch_cost
        )
    else:
        log.info("Segments are decoded with the default switch cost, %g.", decoder.switch_cost)
    return decoder
