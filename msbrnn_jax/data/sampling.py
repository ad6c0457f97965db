"""Choosing the working rate, stride and width from the data."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from msbrnn_jax.config import Chunks
from msbrnn_jax.data.dataset import Video

LONGEST_STRIDE_S = 0.4  # The paper's.
FRAMES_IN_STRIDE = 6  # Likewise.
CHUNKS_IN_SHORT_ACTION = 2.5


def choose_chunks(chunks: Chunks, videos: Sequence[Video]) -> Chunks:
    """Fill in what is unset, so that all but the shortest tenth of actions span a few chunks."""
    lengths_s = [end - start for video in videos for start, end, _ in video.actions if end > start]
    short_s = float(np.quantile(lengths_s, 0.1)) if lengths_s else LONGEST_STRIDE_S
    stride_s = min(short_s / CHUNKS_IN_SHORT_ACTION, LONGEST_STRIDE_S)

    # A whole fraction of the videos' own rate keeps the frames evenly spaced.
    native_fps = float(np.quantile([video.info.fps for video in videos], 0.5, method="lower"))
    skip = max(1, round(stride_s * native_fps / (chunks.stride or FRAMES_IN_STRIDE)))
    fps = chunks.fps or round(native_fps / skip, 9)

    aspect = float(np.clip(np.median([video.info.aspect for video in videos]), 1 / 4, 4))
    return dataclasses.replace(
        chunks,
        fps=fps,
        stride=chunks.stride or max(1, round(stride_s * fps)),
        width=chunks.width or max(16, 8 * round(chunks.height * aspect / 8)),
    )
