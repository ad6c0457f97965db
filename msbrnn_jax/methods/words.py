"""Visual words: local descriptors, and the codebook that every bag-of-words method uses."""

from collections.abc import Sequence

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from msbrnn_jax.config import Points, Words
from msbrnn_jax.errors import InputError
from msbrnn_jax.scoring import padded

# Each row has one or more descriptors, and each of those has its own centres.
Descriptors = list[Float[np.ndarray, "rows _"]]
Codebook = dict[str, Float[np.ndarray, "words _"]]

MOST_SAMPLES = 50_000
BLOCK = 512


def fit_codebook(samples: Sequence[Descriptors], words: Words, seed: int) -> Codebook:
    from sklearn.cluster import KMeans  # Slow to import.

    codebook, random = {}, np.random.default_rng(seed)
    for number, parts in enumerate(zip(*samples, strict=True)):
        share = MOST_SAMPLES / sum(map(len, parts))
        rows = np.concatenate([part[random.random(len(part)) < share] for part in parts])
        rows = np.unique(rows, axis=0)  # Long stillness should not draw the centres to itself.
        means = KMeans(
            min(words.count, len(rows)), init="random", n_init=1, max_iter=30, random_state=seed
        )
        codebook[f"centres{number}"] = means.fit(rows).cluster_centers_.astype(np.float32)
    return codebook


def vocabulary(codebook: Codebook) -> int:
    return sum(map(len, codebook.values()))


@jax.jit
def _nearest(rows: Float[Array, "block width"], centres: Float[Array, "words width"]) -> Array:
    middle = centres.mean(0)  # Far from the origin, the expansion below would lose precision.
    rows, centres = rows - middle, centres - middle
    return ((centres**2).sum(1) / 2 - jax.numpy.dot(rows, centres.T, precision="highest")).argmin(1)


def to_words(descriptors: Descriptors, codebook: Codebook) -> Int[np.ndarray, "rows parts"]:
    """Each descriptor's word. Those of different parts are numbered apart."""
    words, first = [], 0
    for number, rows in enumerate(descriptors):
        centres = codebook[f"centres{number}"]
        found = [
            _nearest(padded(rows[at : at + BLOCK], BLOCK), centres)
            for at in range(0, len(rows), BLOCK)
        ]
        words.append(first + np.concatenate(found)[: len(rows)])
        first += len(centres)
    return np.stack(words, 1)


def as_points(
    rows: Float[np.ndarray, "time width"], points: Points
) -> Float[np.ndarray, "time points d"]:
    """Rows as tracked points. A row of zeros is a frame where tracking failed, and is filled in."""
    assert points.dimensions
    count, left = divmod(rows.shape[1], points.dimensions)
    named = [points.origin or 0, *(number for part in points.parts for number in part)]
    if left or max(named) >= count:
        raise InputError(
            f"{rows.shape[1]} features are not {max(count, max(named) + 1)} points of "
            f"{points.dimensions} coordinates: check points.dimensions, origin and parts."
        )
    if not len(known := np.flatnonzero(rows.any(1))):
        raise InputError("Every frame is all zero, so no point was tracked.")
    if len(known) < len(rows):
        times = np.arange(len(rows))
        rows = np.stack([np.interp(times, known, c[known]) for c in rows.T], 1, dtype=np.float32)
    return rows.reshape(len(rows), count, points.dimensions)


def in_parts(
    rows: Float[np.ndarray, "time width"], words: Words, points: Points
) -> list[np.ndarray]:
    """(time, points, coordinates) for each part of the body, or each strip of the vector."""
    if not points.dimensions:
        return [part[:, None] for part in np.array_split(rows, min(words.strips, rows.shape[1]), 1)]
    placed = as_points(rows, points)
    if points.origin is not None:
        placed = placed - placed[:, points.origin, None]
    return [placed[:, list(part)] for part in points.parts] or [placed]


def local_descriptors(
    rows: Float[np.ndarray, "time width"], words: Words, points: Points
) -> Descriptors:
    """Each part as it is and, for points, its velocity, which does not depend on the origin."""
    described = [part.reshape(len(part), -1) for part in in_parts(rows, words, points)]
    if points.dimensions and points.velocity_rows:
        placed, times = as_points(rows, points), np.arange(len(rows))
        later, earlier = (
            placed.take(times + way * points.velocity_rows, 0, mode="clip") for way in (1, -1)
        )
        moves = [(later - earlier)[:, list(part)] for part in points.parts] or [later - earlier]
        # The root spreads out the many small movements, which k-means would otherwise lump.
        described += [(np.sign(m) * np.sqrt(abs(m))).reshape(len(rows), -1) for m in moves]
    return described
