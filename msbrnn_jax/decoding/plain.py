"""Decoding with nothing fitted: runs of chunks as in the paper, whole clips, and suppression."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from msbrnn_jax.decoding.timeline import Timeline
from msbrnn_jax.segments import CONFIDENT, Segment, runs


def decode_detections(
    scores: Float[np.ndarray, "chunks classes"], timeline: Timeline, classes: Sequence[str]
) -> list[Segment]:
    """Ranked detections for average precision, best first.

    For each class, every run of chunks above `CONFIDENT` is a detection scored by its maximum, and
    every lower local maximum is a detection of one chunk.

    Args:
        scores: Probabilities, with a column for each class and a last one for background.
        timeline: The times of the chunks.
        classes: The class names.
    """
    detections = []
    for name, score in zip(classes, scores.T, strict=False):  # The last column is background.
        firsts, lasts = runs(score > CONFIDENT)
        run_maxima = np.maximum.reduceat(score, firsts)
        confident = run_maxima > CONFIDENT
        padded = np.pad(score, 1, constant_values=-1)
        peaks = np.flatnonzero((score > padded[:-2]) & (score >= padded[2:]) & (score <= CONFIDENT))
        firsts = np.append(firsts[confident], peaks)
        lasts = np.append(lasts[confident], peaks)
        confidences = np.append(run_maxima[confident], score[peaks])
        detections += timeline.segments(firsts, lasts, [name] * len(firsts), confidences)
    return sorted(detections, key=lambda segment: -segment.score)


def decode_segments(
    scores: Float[np.ndarray, "chunks classes"], timeline: Timeline, classes: Sequence[str]
) -> list[Segment]:
    """A segmentation: runs of the most likely class, each scored by its mean probability.

    Runs of background are left out. The arguments are those of `decode_detections`.
    """
    likeliest = scores.argmax(1)
    firsts, lasts = runs(likeliest)
    means = np.add.reduceat(scores.max(1), firsts, dtype=float) / (lasts - firsts + 1)
    foreground = likeliest[firsts] < len(classes)
    labels = [classes[number] for number in likeliest[firsts[foreground]]]
    return timeline.segments(firsts[foreground], lasts[foreground], labels, means[foreground])


def decode_clip(
    scores: Float[np.ndarray, "chunks classes"], timeline: Timeline, classes: Sequence[str]
) -> list[Segment]:
    """Clip classification: a whole-video segment per class, with its mean score, best first."""
    means = scores.mean(0, dtype=float).tolist()
    segments = (
        Segment(timeline.video, timeline.start_s, timeline.end_s, name, mean)
        for name, mean in zip(classes, means, strict=False)
    )
    return sorted(segments, key=lambda segment: -segment.score)


def suppress(spans: Float[np.ndarray, "spans 2"], scores: np.ndarray, overlap: float) -> list[int]:
    """Greedy non-maximum suppression of time spans.

    Args:
        spans: The start and end of each span.
        scores: One for each span.
        overlap: A span is dropped if its intersection with a better, kept span exceeds this
            fraction of the shorter of the two.

    Returns:
        The indices of the kept spans, best first.
    """
    order = spans[:, 0].argsort()
    starts, ends = spans[order].T
    longest = (ends - starts).max(initial=0)
    alive = np.ones(len(spans), bool)
    kept = []
    for index in np.argsort(-scores[order], kind="stable").tolist():
        if alive[index]:
            kept.append(int(order[index]))
            near = slice(*starts.searchsorted([starts[index] - longest, ends[index]]))
            intersection = np.minimum(ends[near], ends[index]) - np.maximum(
                starts[near], starts[index]
            )
            shorter = np.minimum(ends[near] - starts[near], ends[index] - starts[index])
            alive[near] &= intersection <= overlap * shorter
    return kept
