"""Delimited text tables, read as people save them and written safe for spreadsheets."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

from msbrnn_jax.errors import InputError
from msbrnn_jax.formats.files import atomically

MAX_BYTES = 2**30
HEADER_WITHIN_LINES = 100
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_SECONDS_UNIT = re.compile(r"[ _]*[(\[]?(?<![a-z])(s|sec|secs|seconds)[)\]]?$")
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


def _heading(cell: str) -> str:
    return _SECONDS_UNIT.sub("", cell.strip().lower())


class Table:
    """The named columns of a table, under a header that may have title lines above it."""

    def __init__(self, path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> None:
        self.path = path
        self.lines: list[int] = []
        self._rows: list[list[str]] = []
        if path.stat().st_size > MAX_BYTES:
            raise InputError(
                f"{path} is larger than the limit of {MAX_BYTES >> 30} GiB for a table."
            )
        try:
            text = io.StringIO(path.read_text("utf-8-sig"))
            self._read(text, required, optional)
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text: save it as 'CSV UTF-8'.") from None
        except csv.Error as error:
            line = self.lines[-1] if self.lines else 1
            raise InputError(f"{path}, after line {line}: check the quotes ({error}).") from None

    def _read(self, text: io.StringIO, required: Sequence[str], optional: Sequence[str]) -> None:
        above, self._separator, header = self._find_header(text, required)
        self._columns = {
            name: header.index(name) for name in (*required, *optional) if name in header
        }
        for name in self._columns:
            if header.count(name) > 1:
                raise InputError(f"{self.path} has two columns named {name}: remove one.")
        reader = csv.reader(text, delimiter=self._separator, skipinitialspace=True)
        first, width = self._columns[required[0]], len(header)
        for row in reader:
            line = above + reader.line_num
            if len(row) != width:
                if "".join(row[width:]).strip():
                    raise InputError(
                        f"{self.path}, line {line}: more cells than the header has. Put quotes "
                        f"around a cell that holds {self._separator!r}."
                    )
                row += [""] * (width - len(row))
            repeated = row[first].lower() == required[0] and list(map(_heading, row)) == header
            if "".join(row).strip() and not repeated and not self._is_comment(row):
                self.lines.append(line)
                self._rows.append(row)

    @staticmethod
    def _is_comment(row: list[str]) -> bool:
        return row[0].startswith("#") and not any(row[1:])

    def _find_header(
        self, text: io.StringIO, required: Sequence[str]
    ) -> tuple[int, str, list[str]]:
        missing = list(required)
        for number, line in enumerate(islice(text, HEADER_WITHIN_LINES), 1):
            for separator in ",;\t| ":
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                header = [_heading(cell) for cell in cells]
                absent = [name for name in required if name not in header]
                if not absent:
                    return number, separator, header
                missing = min(missing, absent, key=len)
        raise InputError(
            f"{self.path} has no column named {', '.join(missing)}: "
            f"it needs a header row with {','.join(required)}."
        )

    def __contains__(self, column: str) -> bool:
        return column in self._columns

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {self.lines[row]}: {problem}")

    def texts(self, column: str) -> list[str]:
        """A column's cells, without surrounding space."""
        at = self._columns[column]
        cells = [row[at] for row in self._rows]
        clean = {}
        for cell in dict.fromkeys(cells):
            if "\n" in cell.strip():
                raise self.error(cells.index(cell), f"{column} spans lines: check the quotes.")
            escaped = cell.startswith("'") and _FORMULA.match(cell)
            clean[cell] = (cell[1:] if escaped else cell).strip()
        return [clean[cell] for cell in cells]

    def numbers(self, column: str) -> list[float | None]:
        """A column's numbers, with a decimal point or comma, or as [h:]mm:ss. Empty is None."""
        at = self._columns[column]
        cells = [row[at].strip() for row in self._rows]
        self._refuse_thousands(column, cells)
        values: list[float | None] = []
        for row, cell in enumerate(cell.replace(",", ".") for cell in cells):
            try:
                value = float(cell) if cell else None
            except ValueError:
                clock = _CLOCK.fullmatch(cell)
                parts = [float(part) for part in clock.groups("0")] if clock else [math.nan] * 3
                value = round(3600 * parts[0] + 60 * parts[1] + parts[2], 9)
            if value is not None and not math.isfinite(value):
                raise self.error(row, f"{column} is {cells[row]!r}, not a number such as 12.5.")
            values.append(value)
        return values

    def _refuse_thousands(self, column: str, cells: list[str]) -> None:
        commas = [cell for cell in cells if "," in cell]
        decimal_commas = self._separator == ";" and not any("." in cell for cell in cells)
        if commas and all(map(_THOUSANDS.fullmatch, commas)) and not decimal_commas:
            raise self.error(
                cells.index(commas[0]),
                f"the comma in {column} {commas[0]!r} could mark decimals or thousands: "
                "write it with a decimal point and no grouping.",
            )
