"""Tables of labels and of predictions."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from msbrnn_jax.errors import InputError
from msbrnn_jax.formats.files import atomically
from msbrnn_jax.formats.merl import read_merl_labels
from msbrnn_jax.formats.names import folded, some
from msbrnn_jax.formats.tables import Table, write_table
from msbrnn_jax.segments import Segment

log = logging.getLogger(__name__)

COLUMNS = ("video", "start", "end", "label")
SPLITS = ("train", "validation", "test")
DURATIONS_FILE = "durations.csv"
_SPLIT_SPELLINGS = {"training": "train", "testing": "test"} | dict.fromkeys(
    ("val", "valid", "dev"), "validation"
)


def split_name(text: str) -> str:
    """The standard spelling of a split's name."""
    return _SPLIT_SPELLINGS.get(folded(text), folded(text))


def read_labels(path: str | Path) -> list[Segment]:
    """Read a table with the columns video,start,end,label[,split], or MERL Shopping's labels.

    >>> read_labels("labels.csv")[0]  # doctest: +SKIP
    Segment(video='shop', start=1.5, end=2.25, label='reach', score=1.0, split=None)
    """
    path = _existing(path)
    if path.is_dir() or path.suffix.lower() == ".mat":
        return read_merl_labels(path)
    table = Table(path, COLUMNS, optional=["split"])
    segments = _segments(table, [1.0] * len(table.lines), _splits(table))
    if not segments:
        raise InputError(f"{path} has a header but no rows.")
    for row, segment in enumerate(segments):
        if segment.start < 0:
            raise table.error(row, f"start is {segment.start:g}, before the video begins.")
    with_actions = {segment.video for segment in segments if segment.label}
    if blank := [
        n
        for n, s in zip(table.lines, segments, strict=True)
        if not s.label and s.video in with_actions
    ]:
        log.warning("%s: rows with no label are read as background (line %s).", path, some(blank))
    unique = list(dict.fromkeys(segments))
    if len(unique) < len(segments):
        log.warning("%s: %d repeated rows count once.", path, len(segments) - len(unique))
    return unique


def read_predictions(path: str | Path, ranked: bool) -> list[Segment]:
    """Read detections, which are `ranked` and so need a score, or segments, which do not."""
    table = Table(_existing(path), (*COLUMNS, "score") if ranked else COLUMNS)
    scores: list[float | None] = table.numbers("score") if ranked else [1.0] * len(table.lines)
    if None in scores:
        raise table.error(scores.index(None), "the score is empty.")
    return _segments(table, [score or 0.0 for score in scores], [None] * len(scores))


def _existing(path: str | Path) -> Path:
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    return path


def _segments(table: Table, scores: list[float], splits: list[str | None]) -> list[Segment]:
    times = table.numbers("start"), table.numbers("end")
    rows = zip(table.texts("video"), *times, _labels(table), scores, splits, strict=True)
    segments = []
    for row, (video, start, end, label, score, split) in enumerate(rows):
        if not video:
            raise table.error(row, "the video's name is empty.")
        if not label:
            start = end = 0.0
        elif start is None or end is None:
            raise table.error(row, "start or end is empty. For a point event, make them equal.")
        elif end < start:
            raise table.error(row, f"end ({end:g}) is before start ({start:g}).")
        segments.append(Segment(video, start, end, label, score, split))
    return segments


def class_key(label: str) -> str:
    """What spellings of one class share. Single letters keep their case: they are often codes."""
    return label if len(label) == 1 else folded(label)


def _labels(table: Table) -> list[str]:
    labels = table.texts("label")
    usual: dict[str, str] = {}
    spelling = {}
    for label, _ in Counter(labels).most_common():
        spelling[label] = usual.setdefault(class_key(label), label)
        if spelling[label] != label:
            log.warning("%s: the label %r is read as %r.", table.path, label, spelling[label])
    return [spelling[label] for label in labels]


def _splits(table: Table) -> list[str | None]:
    """Each row's split. It needs to be written on only one of a video's rows."""
    if "split" not in table:
        return [None] * len(table.lines)
    videos, cells = table.texts("video"), table.texts("split")
    names = {cell: split_name(cell) for cell in set(cells)}
    of_video: dict[str, str] = {}
    for row, (video, cell) in enumerate(zip(videos, cells, strict=True)):
        if cell and names[cell] not in SPLITS:
            raise table.error(row, f"split is {cell!r}, but must be one of {', '.join(SPLITS)}.")
        if cell and of_video.setdefault(video, names[cell]) != names[cell]:
            raise table.error(row, f"{video} is already in {of_video[video]}: give it one split.")
    for row, video in enumerate(videos):
        if of_video and video and video not in of_video:
            raise table.error(row, f"{video} has no split: give it one of {', '.join(SPLITS)}.")
    return [of_video.get(video) for video in videos]


def write_labels(path: Path, segments: Iterable[Segment]) -> None:
    write_table(path, (*COLUMNS, "split"), ((*s[:4], s.split) for s in segments))


def write_predictions(
    folder: Path,
    detections: Iterable[Segment],
    segments: Iterable[Segment],
    durations_s: Mapping[str, float],
) -> None:
    """Write detections.csv, segments.csv and durations.csv, replacing none until all are whole."""
    with (
        atomically(folder / "detections.csv") as detections_path,
        atomically(folder / "segments.csv") as segments_path,
        atomically(folder / DURATIONS_FILE) as durations_path,
    ):
        write_table(detections_path, (*COLUMNS, "score"), (found[:5] for found in detections))
        write_table(segments_path, (*COLUMNS, "score"), (found[:5] for found in segments))
        write_table(durations_path, ("video", "duration"), durations_s.items())


def read_durations(predictions: str | Path) -> dict[str, float]:
    """The videos' durations, if they were written beside a table of predictions."""
    path = Path(predictions).expanduser().with_name(DURATIONS_FILE)
    if not path.exists():
        return {}
    table = Table(path, ("video", "duration"))
    rows = zip(table.texts("video"), table.numbers("duration"), strict=True)
    return {video: seconds for video, seconds in rows if seconds is not None}
