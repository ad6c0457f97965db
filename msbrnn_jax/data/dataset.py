"""Videos joined to their labels, checked and split before any long work starts."""

import logging
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from msbrnn_jax.config import Data
from msbrnn_jax.data.cache import cache_folder, digest, file_digest
from msbrnn_jax.errors import InputError
from msbrnn_jax.formats.containers import VideoInfo, probe
from msbrnn_jax.formats.labels import read_labels
from msbrnn_jax.formats.names import find_videos, match_names, some
from msbrnn_jax.segments import Segment, class_names, grouped
from msbrnn_jax.threads import CORES, in_threads

log = logging.getLogger(__name__)

OVERRUN_S = 0.25  # People round an action's end, so it may pass the video's by this much.


class Video(NamedTuple):
    """A labelled video. `content` is the digest of its file, and `labels` is never empty."""

    name: str
    path: Path
    info: VideoInfo
    content: str
    labels: list[Segment]
    split: str

    @property
    def actions(self) -> list[tuple[float, float, str]]:
        return [(start, end, label) for _, start, end, label, *_ in self.labels if label]


class Dataset(NamedTuple):
    videos: list[Video]
    classes: list[str]

    def split(self, name: str) -> list[Video]:
        return [video for video in self.videos if video.split == name]

    def truth(self, split: str) -> list[Segment]:
        return [row for video in self.split(split) for row in video.labels]


def load_dataset(data: Data, seed: int) -> Dataset:
    if not data.videos or not data.labels:
        raise InputError("Give the data: --data.videos=DIR --data.labels=PATH.")
    paths = find_videos([data.videos])
    labels = _labels_by_video(data.labels, data.videos, paths)
    cache = cache_folder(data.cache)

    def examine(name: str) -> Video:
        path, rows = paths[name], labels[name]
        info = probe(path)
        _check_times(str(data.labels), path, info, rows)
        return Video(name, path, info, file_digest(cache, path), rows, rows[0].split or "train")

    videos = list(in_threads(examine, sorted(labels), CORES))
    if not any(video.actions for video in videos if video.split == "train"):
        raise InputError(f"{data.labels} has no labelled action in the train split.")
    if not any(video.split == "validation" for video in videos):
        videos = _set_aside(videos, data.validation_fraction, seed)
    dataset = Dataset(videos, class_names(row for video in videos for row in video.labels))
    _warn_of_gaps(dataset)
    return dataset


def _labels_by_video(table: str, folder: str, paths: dict[str, Path]) -> dict[str, list[Segment]]:
    rows = read_labels(table)
    names = dict.fromkeys(row.video for row in rows)
    matched = match_names(names, paths)
    if missing := [name for name in names if name not in matched]:
        raise InputError(f"{table} names videos that are not in {folder}: {some(missing)}.")
    labels = grouped({row._replace(video=matched[row.video]) for row in rows}, "video")
    for name, of_video in labels.items():
        if len({row.split for row in of_video}) > 1:
            raise InputError(f"{table} puts {name}, under two spellings, in two splits.")
        of_video.sort()
    if unlabelled := [name for name in paths if name not in labels]:
        log.warning(
            "%d videos have no row in %s, and are left out: %s.",
            *(len(unlabelled), table, some(unlabelled, 50)),
        )
    return labels


def _check_times(table: str, path: Path, info: VideoInfo, rows: list[Segment]) -> None:
    for row in rows:
        if row.start > info.duration_s or row.end > info.duration_s + max(OVERRUN_S, 1 / info.fps):
            raise InputError(
                f"{table}: {row.label!r} from {row.start:g} to {row.end:g} s lies past the end of "
                f"{path.name} ({info.duration_s:.2f} s). Times are in seconds."
            )


def _set_aside(videos: list[Video], fraction: float, seed: int) -> list[Video]:
    """Move whole training videos to validation, but never the last that shows a class."""
    training = [video for video in videos if video.split == "train"]
    shown_by = Counter(name for video in training for name in class_names(video.labels))
    wanted = max(1, round(fraction * len(training))) if fraction else 0
    chosen: set[str] = set()
    for video in sorted(training, key=lambda video: digest(seed, video.name)):
        names = class_names(video.labels)
        useful = bool(names or chosen)  # Validation needs at least one action.
        if len(chosen) < wanted and useful and all(shown_by[name] > 1 for name in names):
            shown_by.subtract(names)
            chosen.add(video.name)
    if chosen:
        log.info("Set aside for validation: %s.", some(sorted(chosen)))
    elif wanted:
        log.warning("No video can be spared for validation, so the last weights will be kept.")
    return [
        video._replace(split="validation") if video.name in chosen else video for video in videos
    ]


def _warn_of_gaps(dataset: Dataset) -> None:
    for split in sorted({video.split for video in dataset.videos}):
        present = class_names(dataset.truth(split))
        if absent := [name for name in dataset.classes if name not in present]:
            effect = "it cannot be learned" if split == "train" else "it is left out of the mAP"
            log.warning("No %s example of: %s. So %s.", split, some(absent, 20), effect)
    first: dict[str, Video] = {}
    for video in dataset.videos:
        twin = first.setdefault(video.content, video)
        if twin.split != video.split:
            log.warning(
                "%s (%s) and %s (%s) are the same file, which flatters the scores.",
                *(twin.name, twin.split, video.name, video.split),
            )
    covered_s, shared_s = 0.0, 0.0
    for video in dataset.videos:
        reached_s = 0.0
        for start, end, _ in video.actions:
            covered_s += end - start
            shared_s += max(0, min(end, reached_s) - start)
            reached_s = max(reached_s, end)
    if shared_s > 0.1 * covered_s:
        log.warning(
            "Actions overlap for %.0f%% of their time. The model gives one label at a time, and "
            "learns the action that starts later.",
            100 * shared_s / covered_s,
        )
