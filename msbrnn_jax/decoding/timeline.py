"""Where a video's chunks lie in time."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from msbrnn_jax.segments import Segment


class Timeline(NamedTuple):
    """The times of a video's chunks, for converting runs of chunks into segments.

    Attributes:
        video: The video's name.
        centres_s: The time of each chunk's centre.
        stride_s: The duration of a chunk, which reaches half of this to each side of its centre.
        start_s: Segments are clipped to start no earlier than this.
        end_s: Segments are clipped to end no later than this.
    """

    video: str
    centres_s: Float[np.ndarray, " chunks"]
    stride_s: float
    start_s: float = -math.inf
    end_s: float = math.inf

    def segments(
        self, firsts: np.ndarray, lasts: np.ndarray, labels: Iterable[str], scores: np.ndarray
    ) -> list[Segment]:
        """Convert runs of chunks to segments.

        Times are rounded to microseconds, so that they survive being saved in a table.

        Args:
            firsts: The index of each run's first chunk.
            lasts: The index of each run's last chunk, inclusive.
            labels: Each run's class name.
            scores: Each run's confidence.
        """
        return self.between(firsts - 0.5, lasts + 0.5, labels, scores)

    def between(
        self, starts: np.ndarray, ends: np.ndarray, labels: Iterable[str], scores: np.ndarray
    ) -> list[Segment]:
        """Like `segments`, for times that count in chunks and need not be whole."""
        edges = np.stack([starts, ends])
        firsts, lasts = np.floor(starts + 0.5), np.ceil(ends - 0.5)
        nearest = np.stack([firsts, lasts]).astype(int).clip(0, len(self.centres_s) - 1)
        edges_s = self.centres_s[nearest] + (edges - nearest) * self.stride_s
        starts_s, ends_s = np.clip(edges_s, self.start_s, self.end_s).round(6).tolist()
        rows = zip(starts_s, ends_s, labels, scores.tolist(), strict=True)
        return [Segment(self.video, *row) for row in rows]
