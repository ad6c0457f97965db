"""End-point error on pairs laid out as in the Middlebury flow benchmark (Baker et al., 2011)."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from msbrnn_jax import read_frames

UNKNOWN = 1e9


def mean_error(folder: Path, estimate: Callable[[np.ndarray], np.ndarray]) -> float:
    """The mean over pairs of each pair's mean error. `estimate` takes two RGB frames."""
    errors = []
    for path in sorted(folder.glob("*/flow10.flo")):
        frames = np.stack([next(read_frames(path.with_name(f"frame{n}.png")))[1] for n in (10, 11)])
        truth = np.fromfile(path, "<f4", offset=12).reshape(*frames.shape[1:3], 2)
        known = (abs(truth) < UNKNOWN).all(-1)
        errors.append(np.linalg.norm(estimate(frames)[known] - truth[known], axis=-1).mean())
    return float(np.mean(errors))
