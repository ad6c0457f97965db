"""From chunk scores to actions, with the help of how long each class's actions last."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from msbrnn_jax.decoding.timeline import Timeline
from msbrnn_jax.segments import Segment, runs

Scores = Float[np.ndarray, "chunks columns"]  # A column for each class, and then background.
Curve = Float[np.ndarray, " chunks"]  # One class's probabilities.
# The starts, ends and scores of some actions. Times are in chunks, with chunk n centred on n.
Found = tuple[np.ndarray, np.ndarray, np.ndarray]

THRESHOLDS = (0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7)
SMOOTHING = 0.05  # The Gaussian's standard deviation, as a share of the typical length.
FLANK = 0.25  # A candidate is compared with this share of its own length on each side.


class Decoder(NamedTuple):
    """What a model has learned of decoding. Lengths are taken to be log-normal.

    Attributes:
        typical_s: The geometric mean of each class's lengths, or 0 for a point event.
        log_std: The standard deviation of their logarithms.
        switch_cost: What it costs to begin an action, in nats for each chunk of a short one of
            its class. The higher it is, the more evidence a segment needs.
    """

    typical_s: list[float]
    log_std: list[float]
    switch_cost: float

    def detections(
        self, scores: Scores, timeline: Timeline, classes: Sequence[str]
    ) -> list[Segment]:
        """Candidates for average precision, best first. Those of one class do not overlap."""
        detections = []
        for number, name in enumerate(classes):
            curve, typical = scores[:, number].astype(float), self.typical_s[number]
            if typical:
                starts, ends, confidences = intervals(
                    curve, typical / timeline.stride_s, self.log_std[number]
                )
            else:
                starts, ends, confidences = peaks(curve)
            detections += timeline.between(starts, ends, [name] * len(starts), confidences)
        detections = [row for row in detections if row.start < row.end]
        return sorted(detections, key=lambda segment: -segment.score)

    def segments(self, scores: Scores, timeline: Timeline, classes: Sequence[str]) -> list[Segment]:
        """What happened when: the likeliest path through classes that exclude one another."""
        short_s = np.array(self.typical_s) / np.exp(self.log_std)
        costs = self.switch_cost * short_s / timeline.stride_s
        return _path_segments(scores, costs, timeline, classes)

    def of_class(self, number: int) -> "Decoder":
        """The decoder of one class against all else."""
        return Decoder([self.typical_s[number]], [self.log_std[number]], self.switch_cost)


def likeliest_path(
    scores: Scores, costs: Float[np.ndarray, " columns"]
) -> Int[np.ndarray, " chunks"]:
    """Each chunk's class on the path with the highest log probability less costs, by Viterbi.

    The path switches only where the likeliest class does, so time follows the number of those.

    Args:
        scores: Probabilities. The path never passes through a zero.
        costs: Of beginning a run of each class.
    """
    firsts, lasts = runs(scores.argmax(1))
    with np.errstate(divide="ignore"):
        evidence = np.add.reduceat(np.log(scores, dtype=float), firsts)
    leaders, begins = np.zeros(len(firsts), int), np.zeros(evidence.shape, bool)
    totals = evidence[0] - costs
    for step in range(1, len(firsts)):
        leaders[step] = totals.argmax()
        after_switching = totals[leaders[step]] - costs
        begins[step] = after_switching > totals
        totals = np.maximum(totals, after_switching) + evidence[step]
    path = np.full(len(firsts), totals.argmax())
    for step in range(len(firsts) - 1, 0, -1):
        path[step - 1] = leaders[step] if begins[step, path[step]] else path[step]
    return path.repeat(lasts - firsts + 1)


def _path_segments(
    scores: Scores, costs: np.ndarray, timeline: Timeline, classes: Sequence[str]
) -> list[Segment]:
    """The runs of the likeliest path. Each ends where the next class's probability overtakes."""
    path = likeliest_path(scores, np.append(costs, costs.min()))  # Background may be as short.
    firsts, lasts = runs(path)
    before, after = lasts[:-1], firsts[1:]
    lead = (scores[before, path[before]] - scores[before, path[after]]).clip(1e-6)
    lag = (scores[after, path[after]] - scores[after, path[before]]).clip(1e-6)
    crossings = before + lead / (lead + lag)
    edges = np.r_[-0.5, crossings, len(path) - 0.5]
    on_path = scores[np.arange(len(path)), path]
    means = np.add.reduceat(on_path, firsts, dtype=float) / (lasts - firsts + 1)
    kept = path[firsts] < len(classes)
    labels = [classes[number] for number in path[firsts[kept]]]
    return timeline.between(edges[:-1][kept], edges[1:][kept], labels, means[kept])


def _smoothed(curve: Curve, std: float) -> Curve:
    """A Gaussian blur that leaves zeros, which mark gaps, as they are."""
    reach = min(round(3 * std), len(curve))
    distances = np.arange(-reach, reach + 1) / std
    exponents = -0.5 * distances * distances
    kernel = np.exp(exponents)
    kernel /= kernel.sum()
    padded = np.pad(curve, reach, "edge")
    blurred = np.convolve(padded, kernel, "valid")
    return np.where(curve > 0, blurred, 0)


def _runs_above(curve: Curve, threshold: float) -> Float[np.ndarray, "runs 2"]:
    """Where the line through the chunks' values rises over a threshold, and falls under it."""
    padded = np.pad(curve, 1)
    steps = np.flatnonzero(np.diff(padded > threshold))
    before, after = padded[steps], padded[steps + 1]
    # At a gap or an end of the video, a run stops at its last chunk's edge.
    shares = (threshold - before) / (after - before)
    shares[(before == 0) | (after == 0)] = 0.5
    return (steps - 1 + shares).reshape(-1, 2)


def intervals(curve: Curve, typical: float, log_std: float) -> Found:
    """One class's actions: the best of the runs above several thresholds.

    A run is good if the class is likely in it, unlikely beside it, and usually lasts as long.

    Args:
        curve: The class's probabilities.
        typical: Its typical length, in chunks.
        log_std: The standard deviation of the logarithm of its lengths.
    """
    smooth = _smoothed(curve, SMOOTHING * typical)
    starts, ends = np.concatenate([_runs_above(smooth, level) for level in THRESHOLDS]).T
    lengths = (ends - starts).clip(1e-3)
    flanks = (FLANK * lengths).clip(0.5)
    edges, integral = np.arange(len(curve) + 1) - 0.5, np.append(0, curve.cumsum())
    bounds = np.stack([starts - flanks, starts, ends, ends + flanks])
    mass_so_far = np.interp(bounds, edges, integral)
    mass = np.diff(mass_so_far, axis=0)
    inside, beside = mass[1] / lengths, (mass[0] + mass[2]) / (2 * flanks)
    # Heavy tails let strong evidence overrule the usual length. Short runs hold less evidence.
    surprise = np.log(lengths / typical) / log_std
    completeness = (lengths / typical).clip(max=1)
    plausibility = completeness**0.5 / (1 + surprise**2 / 3)
    scores = (inside - beside / 2).clip(1e-6) * plausibility

    # Any two runs are nested or apart, so they overlap just if they share a chunk.
    firsts, stops = np.ceil(starts).astype(int), np.floor(ends).astype(int) + 1
    taken, kept = np.zeros(len(curve), bool), []
    for index in np.argsort(-scores, kind="stable").tolist():
        chunks = taken[firsts[index] : stops[index]]
        if not chunks.any():
            chunks[:] = True
            kept.append(index)
    return starts[kept], ends[kept], scores[kept]


def peaks(curve: Curve) -> Found:
    """One class's point events: its local maxima, each moved to the centre of mass around it."""
    padded = np.pad(curve, 1)
    before, after = padded[:-2], padded[2:]
    at = np.flatnonzero((curve > before) & (curve >= after))
    mass = before[at] + curve[at] + after[at]
    centres = at + (after[at] - before[at]) / mass
    in_none = (1 - before) * (1 - curve) * (1 - after)
    return centres - 0.5, centres + 0.5, 1 - in_none[at]
