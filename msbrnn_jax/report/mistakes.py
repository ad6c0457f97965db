"""Where predictions and the truth part: confusions, and the worst single errors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from msbrnn_jax.matching import judged, untouched
from msbrnn_jax.metrics import stretches
from msbrnn_jax.results import Result
from msbrnn_jax.segments import Segment, classes_at, grouped


class Mistake(NamedTuple):
    """`instead` is what the other side has there. `weight` runs from 0 to 1."""

    weight: float
    missed: bool
    segment: Segment
    instead: str


def confusions(
    truth: Sequence[Segment], results: Sequence[Result]
) -> Float[np.ndarray, "true said"]:
    """Seconds of each true class that got each label, or clips if those are what is labelled."""
    classes, actual = results[0].classes, grouped(truth, "video")
    amounts = np.zeros((len(classes) + 1,) * 2)
    for result in results:
        sides = actual[result.video], result.segments
        middles, lengths = stretches(*sides, result.duration_s)
        true, said = (classes_at(middles, side, classes) for side in sides)
        if result.outputs == "independent":  # A class that is found among others is not confused.
            for name, own in grouped(result.segments, "label").items():
                found = (true == classes.index(name)) & (classes_at(middles, own, [name]) == 0)
                said[found] = true[found]
        weights = lengths / result.duration_s if result.outputs == "clip" else lengths
        np.add.at(amounts, (true, said), weights)
    return amounts


def worst_mistakes(truth: Sequence[Segment], results: Sequence[Result], most: int) -> list[Mistake]:
    """The surest false alarms, and the true actions that scored lowest, in turn."""
    actual, alarms, misses = grouped(truth, "video"), [], []
    for result in results:
        own = [
            row._replace(end=min(row.end, result.duration_s))
            for row in judged(actual[result.video], actual[result.video])
            if row.label in result.classes
        ]
        said, names = judged(actual[result.video], result.segments), [*result.classes, "background"]
        for missed, rows, others in ((False, said, own), (True, own, said)):
            rows = sorted(untouched(rows, others), key=lambda row: row.start + row.end)
            middles = np.array([(row.start + row.end) / 2 for row in rows])
            for row, other in zip(rows, classes_at(middles, others, result.classes), strict=True):
                if not missed:
                    alarms.append(Mistake(row.score, False, row, names[other]))
                elif result.outputs != "clip":  # There, each miss is also a false alarm.
                    first, last = map(result.chunk_at, row[1:3])
                    best = result.scores[first : last + 1, result.classes.index(row.label)].max()
                    misses.append(Mistake(1 - float(best), True, row, names[other]))
    ranked = [(n, m) for kind in (alarms, misses) for n, m in enumerate(sorted(kind, reverse=True))]
    return [mistake for _, mistake in sorted(ranked, key=lambda pair: pair[0])[:most]]
