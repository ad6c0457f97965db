"""Delimited text tables, read as people save them and written safe for spreadsheets."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from msbrnn_jax.errors import InputError
from msbrnn_jax.formats.files import atomically
from msbrnn_jax.formats.headings import heading, places
from msbrnn_jax.formats.sheets import Sheet, read_sheets

HEADER_WITHIN_LINES = 100
LONGEST_HEADER = 2**16
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]?\d(?:\.\d+)?)")
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV file. Text that a spreadsheet would run gets an apostrophe, which we read off."""
    with atomically(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(
            [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
            for row in rows
        )


def clock_seconds(text: str) -> float:
    """Seconds from a number or from [h:]mm:ss, and NaN from anything else."""
    try:
        return float(text)
    except ValueError:
        clock = _CLOCK.fullmatch(text)
        parts = [float(part) for part in clock.groups("0")] if clock else [math.nan] * 3
        return round(3600 * parts[0] + 60 * parts[1] + parts[2], 9)


@lru_cache(4)
def _possible_headers(top: str) -> list[tuple[int, str, list[str], list[str]]]:
    """Each of the first lines that has letters, cut at each separator: its cells and headings."""
    found = []
    for number, line in enumerate(top.split("\n")[:HEADER_WITHIN_LINES], 1):
        for separator in (
            mark for mark in ",;\t| " if mark in line and line.lower() != line.upper()
        ):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            found.append((number, separator, cells, list(map(heading, cells))))
    return found


def _headers(sheet: Sheet, required: Sequence[str]) -> Iterator[tuple[int, str, list[str]]]:
    possible = _possible_headers(sheet.text[:LONGEST_HEADER])
    # A title line may hold other spellings by chance, so the columns' own names come first.
    yield from (line[:3] for line in possible if all(name in line[3] for name in required))
    for number, separator, cells, header in possible:
        if all(places(header, name) for name in required):
            yield number, separator, cells


def find_table(sheet: Sheet, required: Sequence[str]) -> "Table | None":
    return Table(sheet, required) if any(_headers(sheet, required)) else None


def read_table(path: Path, required: Sequence[str]) -> "Table":
    sheets = read_sheets(path)
    return Table(next((s for s in sheets if any(_headers(s, required))), sheets[0]), required)


def missing_columns(sheet: Sheet, required: Sequence[str]) -> InputError:
    headers = [header for *_, header in _possible_headers(sheet.text[:LONGEST_HEADER])]
    missing = min(([n for n in required if not places(h, n)] for h in [[], *headers]), key=len)
    return InputError(
        f"{sheet.name} has no column named {', '.join(missing)}: "
        f"it needs a header row with {','.join(required)}."
    )


class Table:
    """The columns of a table, by name or place, under a header that may have titles above it."""

    def __init__(self, sheet: Sheet, required: Sequence[str]) -> None:
        self.name = sheet.name
        self.lines: list[int] = []
        self._rows: list[list[str]] = []
        if not (found := next(_headers(sheet, required), None)):
            raise missing_columns(sheet, required)
        above, self._separator, cells = found
        self.titles, self.header = [cell.strip() for cell in cells], list(map(heading, cells))
        text = io.StringIO(sheet.text)
        titles = [text.readline() for _ in range(above)][:-1]
        try:
            self.above = [
                next(csv.reader([line], delimiter=self._separator), []) for line in titles
            ]
            self._read(text, above, self._place(required[0]))
        except csv.Error as error:
            line = self.lines[-1] if self.lines else 1
            raise InputError(
                f"{self.name}, after line {line}: check the quotes ({error})."
            ) from None

    def _read(self, text: io.StringIO, above: int, first: int) -> None:
        reader = csv.reader(text, delimiter=self._separator, skipinitialspace=True)
        width, title = len(self.header), self.titles[first].lower()
        for row in reader:
            line = above + reader.line_num
            if len(row) != width:
                if "".join(row[width:]).strip():
                    raise InputError(
                        f"{self.name}, line {line}: more cells than the header has. Put quotes "
                        f"around a cell that holds {self._separator!r}."
                    )
                row += [""] * (width - len(row))
            repeated = row[first].lower() == title and list(map(heading, row)) == self.header
            comment = row[0].startswith("#") and not any(row[1:])
            if "".join(row).strip() and not repeated and not comment:
                self.lines.append(line)
                self._rows.append(row)

    def __len__(self) -> int:
        return len(self._rows)

    def __bool__(self) -> bool:
        return True

    def __contains__(self, column: str) -> bool:
        return bool(places(self.header, column))

    def others(self, column: str) -> list[str]:
        """The headings of all other columns."""
        return [name for at, name in enumerate(self.header) if at != self._place(column)]

    def _place(self, column: str | int) -> int:
        if isinstance(column, int):
            return column
        first, *more = places(self.header, column)
        if more:
            both = f"{self.titles[first]} and {self.titles[more[0]]}"
            raise InputError(f"{self.name} has two columns named {column}, {both}: rename one.")
        return first

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.name}, line {self.lines[row]}: {problem}")

    def texts(self, column: str | int) -> list[str]:
        """A column's cells, without surrounding space."""
        at = self._place(column)
        cells = [row[at] for row in self._rows]
        clean = {}
        for cell in dict.fromkeys(cells):
            if "\n" in cell.strip():
                raise self.error(cells.index(cell), f"{column} spans lines: check the quotes.")
            escaped = cell.startswith("'") and _FORMULA.match(cell)
            clean[cell] = (cell[1:] if escaped else cell).strip()
        return [clean[cell] for cell in cells]

    def number(self, row: int, column: object, cell: str) -> float | None:
        """A number with a decimal point or comma, or [h:]mm:ss. An empty cell is None."""
        if cell in ("", "NA"):
            return None
        if not math.isfinite(value := clock_seconds(cell.replace(",", "."))):
            raise self.error(row, f"{column} is {cell!r}, not a number such as 12.5.")
        return value

    def numbers(self, column: str | int) -> list[float | None]:
        at = self._place(column)
        with suppress(ValueError):  # Most columns are plain numbers, which is much quicker.
            if math.isfinite(sum(plain := [float(row[at]) for row in self._rows])):
                return [*plain]
        cells = [row[at].strip() for row in self._rows]
        name = column if isinstance(column, str) else self.titles[at]
        self._refuse_thousands(name, cells)
        return [self.number(row, name, cell) for row, cell in enumerate(cells)]

    def filled(self, column: str) -> list[float]:
        """The numbers of a column that may have no empty cell."""
        values = self.numbers(column)
        if None in values:
            raise self.error(values.index(None), f"the {column} is empty.")
        return [value or 0.0 for value in values]

    def _refuse_thousands(self, column: str, cells: list[str]) -> None:
        commas = [cell for cell in cells if "," in cell]
        decimal_commas = self._separator == ";" and not any("." in cell for cell in cells)
        if commas and all(map(_THOUSANDS.fullmatch, commas)) and not decimal_commas:
            raise self.error(
                cells.index(commas[0]),
                f"the comma in {column} {commas[0]!r} could mark decimals or thousands: "
                "write it with a decimal point and no grouping.",
            )
