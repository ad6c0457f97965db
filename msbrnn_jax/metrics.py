"""Scores of detections and of segments against the truth. All are per cent."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from rapidfuzz.distance import Levenshtein

from msbrnn_jax.segments import (
    UNANNOTATED,
    Segment,
    class_names,
    classes_at,
    co_occurring,
    grouped,
    is_clips,
    runs,
    unannotated_at,
)

MAP_IOUS = (0.1, 0.3, 0.5, 0.7)
F1_IOUS = (0.1, 0.25, 0.5)
SLACK = 1e-9  # Times and ratios that differ by less are equal: decimals are not exact in binary.

Metrics = dict[str, Any]

DETECTION_PROTOCOL = (
    "Detections are pooled over videos and ranked by score within each class. For midpoint_map one "
    "hits if its midpoint lies in an unmatched true interval, ends included; for map@T, if its "
    "temporal IoU with one is at least T. AP is the area under the precision envelope, over all "
    "points. Means leave out classes with no true instance."
)
SEGMENT_PROTOCOL = (
    "Segments are compared in continuous time, {layers}. f1@T pools counts over videos at IoU "
    "T/100, and edit is the mean over videos; both leave background out. frame_accuracy is the "
    "share of time labelled rightly, background included, "
)
ONE_LAYER = "one label at a time; where true actions overlap, the later start wins"
LAYERS = "each class by itself, since true classes co-occur; a moment is right if all classes are"
CLIP_PROTOCOL = (
    "Each video has one label. accuracy is the share whose likeliest class is right, and "
    "balanced_accuracy its mean over classes. midpoint_map ranks the videos within each class."
)


class _Intervals:
    """The true intervals of one class in one video, to be searched by time."""

    def __init__(self, spans: list[tuple[float, float]]) -> None:
        self.spans = sorted(spans)
        self.starts = [start for start, _ in self.spans]
        self.reach = list(accumulate((end for _, end in self.spans), max))

    def touching(self, start: float, end: float) -> Iterator[tuple[int, float, float]]:
        """The index, start and end of each interval that shares a moment with the given one."""
        first = bisect_left(self.reach, start - SLACK)
        for index in range(first, bisect_right(self.starts, end + SLACK)):
            if self.spans[index][1] >= start - SLACK:
                yield index, *self.spans[index]

    def by_overlap(self, start: float, end: float) -> list[tuple[float, int]]:
        """The IoU and index of each touching interval, best first, then earliest."""
        found = []
        for index, other_start, other_end in self.touching(start, end):
            union = max(end, other_end) - min(start, other_start)
            shared = min(end, other_end) - max(start, other_start)
            found.append((shared / union if union > SLACK else 1.0, index))
        return sorted(found, key=lambda pair: -pair[0])


def average_precision(hits: Bool[np.ndarray, " ranked"], instances: int) -> float:
    """The area under the monotone precision envelope of ranked detections, per cent."""
    precision = hits.cumsum() / np.arange(1, len(hits) + 1)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return float(100 * envelope[hits].sum() / instances)


def ranked_hits(
    truth: Sequence[Segment], detections: Sequence[Segment]
) -> tuple[list[Segment], Bool[np.ndarray, "rules ranked"]]:
    """One class's detections, best first, and which hit: by midpoint, then by `MAP_IOUS`."""
    intervals = {
        video: _Intervals([(segment.start, segment.end) for segment in segments])
        for video, segments in grouped(truth, "video").items()
    }
    # Ties are ranked by time, so that the order of a table's rows changes nothing.
    ranked = sorted(detections, key=lambda found: (-found.score, found))
    hits = np.zeros((1 + len(MAP_IOUS), len(ranked)), bool)
    taken: set[tuple[int, str, int]] = set()
    for rank, (video, start, end, *_) in enumerate(ranked):
        if video not in intervals or not (overlaps := intervals[video].by_overlap(start, end)):
            continue
        middle = (start + end) / 2
        candidates = [[index for index, _, _ in intervals[video].touching(middle, middle)]]
        candidates += [[at for iou, at in overlaps if iou >= least - SLACK] for least in MAP_IOUS]
        for rule, indices in enumerate(candidates):
            for index in indices:
                if (rule, video, index) not in taken:
                    taken.add((rule, video, index))
                    hits[rule, rank] = True
                    break
    return ranked, hits


def _class_aps(truth: list[Segment], detections: list[Segment]) -> dict[str, float]:
    names = ["midpoint_ap", *(f"ap@{least}" for least in MAP_IOUS)]
    hits = ranked_hits(truth, detections)[1]
    return {name: average_precision(row, len(truth)) for name, row in zip(names, hits, strict=True)}


def judged(truth: Sequence[Segment], detections: Sequence[Segment]) -> list[Segment]:
    """The detections whose middles lie in annotated time."""
    gaps = grouped((row for row in truth if row.label == UNANNOTATED), "video")
    spans = {video: _Intervals([row[1:3] for row in rows]) for video, rows in gaps.items()}
    return [
        row
        for row in detections
        if row.video not in spans
        or not any(spans[row.video].touching(*[(row.start + row.end) / 2] * 2))
    ]


def detection_metrics(truth: Sequence[Segment], detections: Sequence[Segment]) -> Metrics:
    """Midpoint mAP and mAP at IoU thresholds. They are None if the truth has no action."""
    actual, found = (grouped(judged(truth, side), "label") for side in (truth, detections))
    names = [name for name in class_names(truth) if name in actual]
    per_class = {name: _class_aps(actual[name], found.get(name, [])) for name in names}
    means = {
        key.replace("ap", "map"): _mean([aps[key] for aps in per_class.values()])
        for key in ("midpoint_ap", *(f"ap@{least}" for least in MAP_IOUS))
    }
    return means | {"per_class": per_class}


def mean_ap_by(
    truth: Sequence[Segment],
    detections: Sequence[Segment],
    accepts: Callable[[Segment, Segment, float], bool],
) -> float | None:
    """mAP under another rule, which is given a detection, a true action and their IoU."""
    actual, found = (grouped(judged(truth, side), "label") for side in (truth, detections))
    aps = []
    for name in (name for name in class_names(truth) if name in actual):
        of_video, taken, hits = grouped(sorted(actual[name]), "video"), set[Segment | None](), []
        intervals = {video: _Intervals([r[1:3] for r in rows]) for video, rows in of_video.items()}
        for one in sorted(found.get(name, []), key=lambda one: (-one.score, one)):
            near = intervals[one.video].by_overlap(*one[1:3]) if one.video in intervals else []
            rows = (
                of_video[one.video][at]
                for iou, at in near
                if accepts(one, of_video[one.video][at], iou + SLACK)
            )
            taken.add(hit := next((row for row in rows if row not in taken), None))
            hits.append(hit is not None)
        aps.append(average_precision(np.array(hits, bool), len(actual[name])))
    return _mean(aps)


def _mean(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if values else None


class _Run(NamedTuple):
    start: float
    end: float
    number: int


def _action_runs(
    labels: Int[np.ndarray, " steps"], edges: Float[np.ndarray, " steps+1"], names: list[int]
) -> list[_Run]:
    """The runs of one layer, whose labels index `names`. One past those is background."""
    firsts, lasts = runs(labels)
    columns = edges[firsts].tolist(), edges[lasts + 1].tolist(), labels[firsts].tolist()
    return [_Run(a, b, names[n]) for a, b, n in zip(*columns, strict=True) if n < len(names)]


def stretches(
    actual: Sequence[Segment], found: Sequence[Segment], duration_s: float
) -> tuple[Float[np.ndarray, " steps"], Float[np.ndarray, " steps"]]:
    """The middles and lengths of the annotated stretches in which neither side changes."""
    times = [time for segment in (*actual, *found) for time in (segment.start, segment.end)]
    edges = np.unique(np.round([0.0, duration_s, *times], 6))
    edges = edges[np.isfinite(edges)]
    middles = (edges[:-1] + edges[1:]) / 2
    known = ~unannotated_at(middles, actual)
    return middles[known], np.diff(edges)[known]


def _count_hits(
    actual: list[_Run], found: list[_Run], hits: Int[np.ndarray, "ious classes"]
) -> None:
    """Add one video's true positives: each run may claim only the true run it overlaps most."""
    spans: dict[int, list[tuple[float, float]]] = {}
    for run in actual:
        spans.setdefault(run.number, []).append(run[:2])
    intervals = {number: _Intervals(of_class) for number, of_class in spans.items()}
    best: dict[tuple[int, int], float] = {}
    for start, end, number in found:
        if number in intervals:
            for iou, index in intervals[number].by_overlap(start, end)[:1]:
                best[number, index] = max(iou, best.get((number, index), 0))
    for (number, _), iou in best.items():
        hits[: bisect_right(F1_IOUS, iou + SLACK), number] += 1


def segment_metrics(
    truth: Sequence[Segment], segments: Sequence[Segment], durations_s: Mapping[str, float]
) -> Metrics:
    """F1 at IoU thresholds, edit score and frame accuracy, over the videos of the truth."""
    classes = class_names([*truth, *segments])
    background, predicted = len(classes), grouped(segments, "video")
    hits = np.zeros((len(F1_IOUS), background), int)
    counts = np.zeros(background, int)
    right_s, total_s = np.zeros((2, background))
    edits, right_all_s, all_s = [], 0.0, 0.0
    every = list(range(background))
    layers = [[number] for number in every] if co_occurring(truth) else [every]
    for video, actual in grouped(truth, "video").items():
        found = predicted.get(video, [])
        middles, lengths = stretches(actual, found, durations_s.get(video, 0.0))
        edges, right = np.append(0, lengths.cumsum()), np.ones(len(lengths), bool)
        true_runs, found_runs = [], []
        for layer in layers:
            names = [classes[number] for number in layer]
            true, said = (classes_at(middles, side, names) for side in (actual, found))
            right &= true == said
            right_s[layer] += np.bincount(true, lengths * (true == said), len(layer) + 1)[:-1]
            total_s[layer] += np.bincount(true, lengths, len(layer) + 1)[:-1]
            true_runs += _action_runs(true, edges, layer)
            found_runs += _action_runs(said, edges, layer)
        right_all_s, all_s = right_all_s + lengths @ right, all_s + lengths.sum()
        true_runs.sort()
        found_runs.sort()
        _count_hits(true_runs, found_runs, hits)
        orders = [[run.number for run in side] for side in (true_runs, found_runs)]
        counts += np.bincount(np.array(orders[0] + orders[1], int), minlength=background)
        edits.append(100 * Levenshtein.normalized_similarity(*orders))

    def scores(of: slice, right_s: float, seconds: float) -> Metrics:
        made = counts[of].sum()
        f1 = {
            f"f1@{100 * least:.0f}": float(200 * row[of].sum() / made) if made else 100.0
            for least, row in zip(F1_IOUS, hits, strict=True)
        }
        return f1 | {"frame_accuracy": float(100 * right_s / seconds) if seconds else None}

    per_class = {
        name: scores(slice(number, number + 1), right_s[number], total_s[number])
        for number, name in enumerate(classes)
        if counts[number]
    }
    overall = scores(slice(None), right_all_s, all_s)
    return overall | {"edit": _mean(edits), "per_class": per_class}


def clip_metrics(
    truth: Sequence[Segment], detections: Sequence[Segment] | None, segments: Sequence[Segment]
) -> Metrics:
    """Accuracy, where each video has one label. Its prediction is its longest or best segment."""
    ranked = sorted(segments, key=lambda row: (row.end - row.start, row.score))
    said = {row.video: row.label for row in ranked}
    actions = [row for row in truth if row.label not in ("", UNANNOTATED)]
    right = Counter(row.label for row in actions if said.get(row.video) == row.label)
    per_class = {
        name: {"accuracy": 100 * right[name] / len(rows)}
        for name, rows in sorted(grouped(actions, "label").items())
    }
    metrics = {
        "accuracy": 100 * right.total() / len(actions),
        "balanced_accuracy": _mean([row["accuracy"] for row in per_class.values()]),
    }
    if detections is not None:
        ranking = detection_metrics(truth, detections)
        metrics["midpoint_map"] = ranking["midpoint_map"]
        for name, row in per_class.items():
            row["midpoint_ap"] = ranking["per_class"][name]["midpoint_ap"]
    return metrics | {"per_class": per_class}


def evaluate(
    truth: Sequence[Segment],
    detections: Sequence[Segment] | None = None,
    segments: Sequence[Segment] | None = None,
    durations_s: Mapping[str, float] | None = None,
) -> Metrics:
    """Score predictions on the videos that the truth names, and say how."""
    videos = {segment.video for segment in truth}
    parts, protocol = [], {}
    detections = detections and [row for row in detections if row.video in videos]
    if is_clips(truth):
        parts.append(clip_metrics(truth, detections, segments or detections or []))
        protocol["clips"], detections, segments = CLIP_PROTOCOL, None, None
    if detections is not None:
        parts.append(detection_metrics(truth, detections))
        protocol["detections"] = DETECTION_PROTOCOL
    if segments is not None:
        durations_s = durations_s or {}
        parts.append(
            segment_metrics(truth, [s for s in segments if s.video in videos], durations_s)
        )
        protocol["segments"] = SEGMENT_PROTOCOL.format(
            layers=LAYERS if co_occurring(truth) else ONE_LAYER
        ) + (
            "over each whole video."
            if videos <= durations_s.keys()
            else "up to the last true or predicted action where a video's duration is unknown."
        )
    instances = grouped(truth, "label")
    per_class: Metrics = {}
    for part in parts:
        for name, values in part.pop("per_class").items():
            per_class.setdefault(name, {"instances": len(instances.get(name, []))}).update(values)
    overall = {key: value for part in parts for key, value in part.items()}
    return overall | {"videos": len(videos), "per_class": per_class, "protocol": protocol}
