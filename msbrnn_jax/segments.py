"""Intervals of time, and how they turn into chunk targets and come back from chunk scores."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

CONFIDENT = 0.5


class Segment(NamedTuple):
    """An action from `start` up to `end`, in seconds from the video's first frame.

    In a label table, an empty `label` only says that the video is annotated.
    """

    video: str
    start: float
    end: float
    label: str
    score: float = 1.0
    split: str | None = None


def grouped(segments: Iterable[Segment], field: str) -> dict[str, list[Segment]]:
    """The segments for each value of a field, such as "video", in their given order."""
    groups = defaultdict(list)
    for segment in segments:
        groups[getattr(segment, field)].append(segment)
    return dict(groups)


def class_names(segments: Iterable[Segment]) -> list[str]:
    """The labels in use, sorted. Background is not one of them: its index comes after theirs."""
    return sorted({segment.label for segment in segments} - {""})


def classes_at(
    times: Float[np.ndarray, " steps"], segments: Iterable[Segment], classes: Sequence[str]
) -> Int[np.ndarray, " steps"]:
    """The class at each of some rising times. Where actions overlap, the later start wins."""
    index = {name: number for number, name in enumerate(classes)}
    known = sorted((s.start, -s.end, index[s.label]) for s in segments if s.label in index)
    table = np.array(known).reshape(-1, 3)
    firsts, stops = times.searchsorted(table[:, 0]), times.searchsorted(-table[:, 1])
    painted = np.full(len(times), len(classes), np.int32)
    for first, stop, (_, _, number) in zip(firsts.tolist(), stops.tolist(), known, strict=True):
        painted[first:stop] = number
    return painted


def chunk_targets(
    chunks: int, stride_s: float, segments: Sequence[Segment], classes: Sequence[str]
) -> Int[np.ndarray, " chunks"]:
    """The class at each chunk's centre. An action that holds no centre takes the nearest chunk."""
    # The nudge keeps a centre that lies exactly on a boundary from falling either way by rounding.
    centres = np.arange(chunks) * stride_s + 1e-9
    targets = classes_at(centres, segments, classes)
    for segment in segments:
        first, stop = centres.searchsorted([segment.start, segment.end])
        if first == stop and segment.label in classes:
            nearest = round((segment.start + segment.end) / 2 / stride_s)
            targets[min(nearest, chunks - 1)] = classes.index(segment.label)
    return targets


def runs(
    values: Int[np.ndarray, " steps"] | Bool[np.ndarray, " steps"],
) -> tuple[Int[np.ndarray, " runs"], Int[np.ndarray, " runs"]]:
    """The first and the last index of each run of equal values."""
    edges = np.ones(len(values) + 1, bool)
    edges[1:-1] = values[1:] != values[:-1]
    bounds = np.flatnonzero(edges)
    return bounds[:-1], bounds[1:] - 1


class Timeline(NamedTuple):
    """Where a video's chunks lie. Runs of chunks are cut off at `start_s` and `end_s`."""

    video: str
    centres_s: Float[np.ndarray, " chunks"]
    stride_s: float
    start_s: float = -math.inf
    end_s: float = math.inf

    def segments(
        self, firsts: np.ndarray, lasts: np.ndarray, labels: Iterable[str], scores: np.ndarray
    ) -> list[Segment]:
        """Runs of chunks as segments, to the microsecond, so that a saved table holds the same."""
        edges = [
            self.centres_s[firsts] - self.stride_s / 2,
            self.centres_s[lasts] + self.stride_s / 2,
        ]
        starts, ends = np.clip(edges, self.start_s, self.end_s).round(6).tolist()
        rows = zip(starts, ends, labels, scores.tolist(), strict=True)
        return [Segment(self.video, *row) for row in rows]


def decode_detections(
    scores: Float[np.ndarray, "chunks classes"], timeline: Timeline, classes: Sequence[str]
) -> list[Segment]:
    """Ranked candidates, best first: each confident run of a class, and each lesser peak."""
    found = []
    for name, score in zip(classes, scores.T, strict=False):  # The last column is background.
        firsts, lasts = runs(score > CONFIDENT)
        best = np.maximum.reduceat(score, firsts)
        sure = best > CONFIDENT
        around = np.pad(score, 1, constant_values=-1)
        peaks = np.flatnonzero((score > around[:-2]) & (score >= around[2:]) & (score <= CONFIDENT))
        firsts, lasts = np.append(firsts[sure], peaks), np.append(lasts[sure], peaks)
        ranks = np.append(best[sure], score[peaks])
        found += timeline.segments(firsts, lasts, [name] * len(firsts), ranks)
    return sorted(found, key=lambda segment: -segment.score)


def decode_segments(
    scores: Float[np.ndarray, "chunks classes"], timeline: Timeline, classes: Sequence[str]
) -> list[Segment]:
    """What happened when: runs of the most likely class, each scored by its mean probability."""
    likeliest = scores.argmax(1)
    firsts, lasts = runs(likeliest)
    means = np.add.reduceat(scores.max(1), firsts, dtype=float) / (lasts - firsts + 1)
    action = likeliest[firsts] < len(classes)
    labels = [classes[number] for number in likeliest[firsts[action]]]
    return timeline.segments(firsts[action], lasts[action], labels, means[action])
