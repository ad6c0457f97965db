"""Which predictions meet which true actions, over all videos and classes at once."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from msbrnn_jax.segments import UNANNOTATED, Segment, class_names

SLACK = 1e-9  # Times and ratios that differ by less are equal: decimals are not exact in binary.

Indices = Int[np.ndarray, " pairs"]
# For each class, which of its detections hit, in order of rank, and its number of true actions.
ClassHits = dict[str, tuple[Bool[np.ndarray, " ranked"], int]]


class Spans(NamedTuple):
    """Intervals of time. Only those of one group, such as a class in a video, can meet."""

    group: Int[np.ndarray, " spans"]
    start: Float[np.ndarray, " spans"]
    end: Float[np.ndarray, " spans"]

    def at(self, indices: np.ndarray) -> "Spans":
        return Spans(*(column[indices] for column in self))

    def middles(self) -> "Spans":
        return Spans(self.group, *[(self.start + self.end) / 2] * 2)


def _keys(group: np.ndarray, times: np.ndarray) -> np.ndarray:
    """NumPy orders complex numbers by their real part first, so these sort by group and time."""
    return np.stack([group, times], 1).view(complex)[:, 0]


def _starting_in(
    outer: Spans, inner: Spans, side: Literal["left", "right"]
) -> tuple[Indices, Indices]:
    starts = _keys(inner.group, inner.start)
    order = starts.argsort(kind="stable")
    firsts = starts[order].searchsorted(_keys(outer.group, outer.start), side)
    counts = starts[order].searchsorted(_keys(outer.group, outer.end), "right") - firsts
    owners = np.arange(len(counts)).repeat(counts)
    return owners, order[np.arange(len(owners)) + (firsts + counts - counts.cumsum())[owners]]


def touching(first: Spans, second: Spans) -> tuple[Indices, Indices]:
    """The indices of all pairs that share a moment: one of the two starts within the other."""
    first = Spans(first.group, first.start - SLACK, first.end + SLACK)
    (a, b), (d, c) = _starting_in(first, second, "left"), _starting_in(second, first, "right")
    return np.append(a, c), np.append(b, d)


def ious(first: Spans, second: Spans) -> Float[np.ndarray, " spans"]:
    """Of each touching pair. Two points at one time agree wholly, as do two whole clips."""
    union = np.maximum(first.end, second.end) - np.minimum(first.start, second.start)
    shared = np.minimum(first.end, second.end) - np.maximum(first.start, second.start)
    return np.divide(shared, union, np.ones(len(union)), where=(union > SLACK) & (shared < np.inf))


def _spans(rows: Sequence[Segment], groups: Sequence[int] | np.ndarray) -> Spans:
    times = (np.array([row[at] for row in rows], float) for at in (1, 2))
    return Spans(np.asarray(groups, int), *times)


def judged(truth: Sequence[Segment], rows: Sequence[Segment]) -> Sequence[Segment]:
    """The rows whose middles lie in annotated time."""
    if not (gaps := [row for row in truth if row.label == UNANNOTATED]):
        return rows
    videos = {row.video: number for number, row in enumerate(gaps)}
    own, unknown = (_spans(side, [videos.get(r.video, -1) for r in side]) for side in (rows, gaps))
    return _without(rows, touching(own.middles(), unknown)[0])


def untouched(rows: Sequence[Segment], others: Sequence[Segment]) -> list[Segment]:
    """The rows of one video that meet none of the others of their class."""
    labels = {row.label: number for number, row in enumerate(others)}
    sides = (_spans(side, [labels.get(row.label, -1) for row in side]) for side in (rows, others))
    return _without(rows, touching(*sides)[0])


def _without(rows: Sequence[Segment], indices: Indices) -> list[Segment]:
    return [rows[number] for number in np.setdiff1d(np.arange(len(rows)), indices).tolist()]


class Matching:
    """Every pair of a detection and a true action of its class that it touches.

    A rule says which pairs would count. Each detection, best first, then claims one true action.
    """

    def __init__(self, truth: Sequence[Segment], detections: Sequence[Segment]) -> None:
        actions = judged(truth, truth)
        self._classes = {name: number for number, name in enumerate(class_names(actions))}
        self._truth, self._detections = (
            [row for row in side if row.label in self._classes]
            for side in (actions, judged(truth, detections))
        )
        names = sorted({row.video for side in (self._truth, self._detections) for row in side})
        videos = {name: number for number, name in enumerate(names)}
        actual, found = (
            _spans(side, [self._classes[r.label] * len(videos) + videos[r.video] for r in side])
            for side in (self._truth, self._detections)
        )
        labels, scores = found.group // len(videos), np.array([r.score for r in self._detections])
        # Ties are ranked by time, so that the order of a table's rows changes nothing.
        self._ranked = np.lexsort((found.end, found.start, found.group, -scores, labels))
        self._bounds = labels[self._ranked].searchsorted(np.arange(1, len(self._classes)))
        self._instances = np.bincount(actual.group // len(videos)).tolist()
        said, true = touching(found, actual)
        order = np.lexsort((actual.end[true], actual.start[true], self._ranked.argsort()[said]))
        self._said, self._true = said[order], true[order]
        self._pairs = found.at(self._said), actual.at(self._true)
        self.ious = ious(*self._pairs)
        turns = np.cumsum(np.diff(self._said, prepend=-1) != 0)
        self._by_overlap = np.lexsort((-self.ious, turns))

    def pairs(self) -> list[tuple[Segment, Segment]]:
        """The detection and the true action of each pair."""
        indices = zip(self._said.tolist(), self._true.tolist(), strict=True)
        return [(self._detections[said], self._truth[true]) for said, true in indices]

    def by_midpoint(self) -> ClassHits:
        """A detection claims the earliest free action that holds its midpoint."""
        middles, true = self._pairs[0].middles().start, self._pairs[1]
        return self._claimed((true.start <= middles + SLACK) & (middles - SLACK <= true.end))

    def by_iou(self, least: float) -> ClassHits:
        return self.by_rule(self.ious >= least - SLACK)

    def by_rule(self, allowed: Sequence[bool] | np.ndarray) -> ClassHits:
        """A detection claims, of the free actions that it is allowed, the one it overlaps most."""
        return self._claimed(self._by_overlap[np.asarray(allowed, bool)[self._by_overlap]])

    def _claimed(self, tried: np.ndarray) -> ClassHits:
        hit, taken = bytearray(len(self._detections)), bytearray(len(self._truth))
        for said, true in zip(self._said[tried].tolist(), self._true[tried].tolist(), strict=True):
            if not (hit[said] or taken[true]):
                hit[said] = taken[true] = 1
        of_class = np.split(np.array(hit, bool)[self._ranked], self._bounds)
        return {name: (of_class[n], self._instances[n]) for name, n in self._classes.items()}
