"""The layout of MS-TCN: features/, groundTruth/, mapping.txt and splits/.

A row of features is a sample at its own time, so its label reaches half a step to each side.
"""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from msbrnn_jax.errors import InputError
from msbrnn_jax.formats.annotations.context import Context
from msbrnn_jax.formats.annotations.frames import frame_lines
from msbrnn_jax.formats.features import LAYOUT_FPS, feature_shape, stated_fps
from msbrnn_jax.formats.files import write_text
from msbrnn_jax.formats.sheets import read_sheets
from msbrnn_jax.segments import UNANNOTATED, Segment, chunk_targets, class_names, runs

log = logging.getLogger(__name__)

BACKGROUND = "background"


def is_layout(folder: Path) -> bool:
    return (folder / "groundTruth").is_dir()


def _splits(folder: Path, number: int) -> dict[str, str]:
    splits: dict[str, str] = {}
    for split in ("train", "validation", "test"):
        if (bundle := folder / "splits" / f"{split}.split{number}.bundle").exists():
            lines = (line.strip() for line in read_sheets(bundle)[0].text.split("\n"))
            splits |= {line.removesuffix(".txt"): split for line in lines if line}
    if not splits and (number != 1 or any(folder.glob("splits/*.bundle"))):
        raise InputError(f"{folder} has no splits/train.split{number}.bundle: set data.fold.")
    return splits


def read_layout(folder: Path, context: Context, split_number: int) -> list[Segment]:
    fps = context.reading.fps or stated_fps(folder) or LAYOUT_FPS
    splits, segments, truth = _splits(folder, split_number), [], folder / "groundTruth"
    present = ["/".join(p.with_suffix("").parts[len(truth.parts) :]) for p in truth.rglob("*.txt")]
    for video in sorted(splits or present):
        labels = np.array(frame_lines(read_sheets(truth / f"{video}.txt")[0]))
        features = folder / "features" / f"{video}.npy"
        rows = feature_shape(features)[1] if features.exists() else len(labels)
        labels = np.append(labels[:rows], [UNANNOTATED] * (rows - len(labels)))
        firsts, _ = runs(labels)
        times = (np.append(firsts - 0.5, rows).clip(0) / fps).round(6).tolist()
        for start, end, label in zip(times, times[1:], labels[firsts].tolist(), strict=False):
            row = (0.0, 0.0, "") if label.lower() == BACKGROUND else (start, end, label)
            segments.append(Segment(video, *row)._replace(split=splits.get(video)))
    return segments


def write_truth(
    folder: Path, labels: Mapping[str, Sequence[Segment]], rows: Mapping[str, int], stride_s: float
) -> None:
    """Everything but the features, for videos with some number of rows each."""
    classes = class_names(row for own in labels.values() for row in own)
    names = np.array([*classes, BACKGROUND, UNANNOTATED])
    bundles: dict[str, list[str]] = {}
    for video, own in labels.items():
        targets = chunk_targets(rows[video], stride_s, own, classes)
        lines = names[np.where(targets < 0, -1, targets)]
        write_text(folder / "groundTruth" / f"{video}.txt", "\n".join(lines) + "\n")
        bundles.setdefault(own[0].split or "train", []).append(f"{video}.txt\n")
    for split, files in bundles.items():
        write_text(folder / "splits" / f"{split}.split1.bundle", "".join(files))
    write_text(folder / "mapping.txt", "".join(f"{n} {s}\n" for n, s in enumerate(names[:-1])))
