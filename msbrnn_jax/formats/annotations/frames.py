"""Labels for each frame: DeepEthogram's tables, and one class name a line."""

import re

import numpy as np

from msbrnn_jax.errors import InputError
from msbrnn_jax.formats.annotations.context import Context
from msbrnn_jax.formats.sheets import Sheet
from msbrnn_jax.formats.tables import Table, find_table
from msbrnn_jax.segments import UNANNOTATED, Segment

_FRAME_NUMBERS = re.compile(r"|frame.*|index|unnamed.*")


def read_deepethogram(sheet: Sheet, context: Context) -> list[Segment] | None:
    """A column of 0 and 1 for each class, and one for `background`. Unlabelled frames have -1."""
    table = find_table(sheet, ("background",))
    if not table or not len(table) or not any(table.others("background")):
        return None
    if table.texts("background")[0][:1].isalpha():  # One class name a line, with spaces in it.
        return None
    numbered = bool(_FRAME_NUMBERS.fullmatch(table.header[0]))
    if numbered:
        _check_consecutive(table, 0)
    unknown, tracks = np.zeros(len(table), bool), []
    for at, name in enumerate(table.titles[numbered:], numbered):
        if not name or table.header[at] in ("background", "time"):
            continue
        values = np.array(table.numbers(at), float)
        if not (valid := np.isin(values, (-1, 0, 1))).all():
            raise table.error(int(valid.argmin()), f"{name} must be 0, 1, or -1 if not labelled.")
        tracks.append(np.where(values == 1, name, ""))
        unknown |= values == -1
    return context.from_frames(context.stem, [*tracks, np.where(unknown, UNANNOTATED, "")])


def read_frame_table(sheet: Sheet, context: Context) -> list[Segment] | None:
    """The columns frame and label, with a row for every frame of one video."""
    table = find_table(sheet, ("frame", "label"))
    if not table or not len(table):
        return None
    videos = set(table.texts("video")) if "video" in table else {context.stem}
    if len(videos) > 1:
        raise InputError(f"{sheet.name} has a row a frame for several videos: give each a file.")
    _check_consecutive(table, "frame")
    return context.from_frames(videos.pop(), [table.texts("label")])


def _check_consecutive(table: Table, column: int | str) -> None:
    numbers = np.array(table.numbers(column), float)
    if (wrong := numbers != np.arange(len(numbers)) + (numbers[0] == 1)).any():
        raise table.error(int(wrong.argmax()), "frames must count up from 0 or 1, none missing.")


def frame_lines(sheet: Sheet) -> list[str]:
    lines = [line.strip() for line in sheet.text.strip().split("\n")]
    if "" in lines:
        raise InputError(
            f"{sheet.name} has an empty line after {lines.index('')} labels, which may or may not "
            "be a frame: write background, or remove it."
        )
    return lines


def read_frame_lines(sheet: Sheet, context: Context) -> list[Segment] | None:
    lines = [line.strip() for line in sheet.text.split("\n") if line.strip()]
    names = set(lines)
    if not 0 < len(names) < len(lines) or any(mark in n for n in names for mark in ",;\t"):
        return None
    if "." in "".join(names) and len(names) > len(lines) / 2:
        return None  # More likely times, in a table with no header.
    return context.from_frames(context.stem, [frame_lines(sheet)])
