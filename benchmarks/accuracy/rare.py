"""A made-up long recording whose actions fill 0.5 % of its time."""

from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter1d

from msbrnn_jax.data.labels.read import write_labels
from msbrnn_jax.segments import Segment

FPS = 10
CHANNELS = 8
CLASSES = ("a", "b", "c", "d")
HOURS = {"train": 8, "validation": 3, "test": 6}
ACTION_S = 3.0
ACTIONS_IN_HOUR = 6
DISTRACTORS = 24  # Kinds of movement that are background, and as strong as the actions.
DISTRACTORS_IN_HOUR = 200


def write_recordings(folder: Path) -> None:
    """Write features/*.npy, an hour each, and labels.csv. They are the same at every call.

    Each kind of movement is a smooth path through the channels. It comes at varying speeds and
    strengths, over drift and noise.
    """
    random = np.random.default_rng(0)

    def smooth_noise(rows: int, std_rows: float) -> np.ndarray:
        noise = gaussian_filter1d(random.normal(size=(rows, CHANNELS)), std_rows, 0)
        return noise / noise.std()

    paths = [smooth_noise(100, 12) for _ in range(len(CLASSES) + DISTRACTORS)]
    (folder / "features").mkdir(parents=True, exist_ok=True)
    labels, rows = [], 3600 * FPS
    for split, hours in HOURS.items():
        for hour in range(hours):
            name = f"{split}_{hour}"
            signal = smooth_noise(rows, 300) + random.normal(size=(rows, CHANNELS))
            actions = (hour * ACTIONS_IN_HOUR + np.arange(ACTIONS_IN_HOUR)) % len(CLASSES)
            distractors = random.integers(len(CLASSES), len(paths), DISTRACTORS_IN_HOUR)
            kinds = np.concatenate([actions, distractors])
            places = np.arange(0, rows, 2 * ACTION_S * FPS, dtype=int)
            for kind, first in zip(kinds, random.permutation(places), strict=False):
                length = round(ACTION_S * FPS * random.uniform(0.7, 1.3))
                path = paths[kind][np.linspace(0, 99, length).astype(int)]
                signal[first : first + length] += random.uniform(0.6, 1.4) * path
                if kind < len(CLASSES):
                    start_s, end_s = (first - 0.5) / FPS, (first + length - 0.5) / FPS
                    labels.append(Segment(name, max(start_s, 0), end_s, CLASSES[kind], split=split))
            np.save(folder / "features" / f"{name}.npy", signal.astype(np.float32))
    write_labels(folder / "labels.csv", labels)
