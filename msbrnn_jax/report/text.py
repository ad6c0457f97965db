"""Metrics as plain tables."""

import re
import textwrap
from collections.abc import Mapping, Sequence

from msbrnn_jax.metrics import Metrics


def _cell(value: object) -> str:
    return "-" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)


def table(corner: str, rows: Mapping[str, Metrics]) -> str:
    """One line for each name, and one column for each figure."""
    keys = dict.fromkeys(
        k for row in rows.values() for k, v in row.items() if not isinstance(v, dict)
    )
    lines = [
        [corner, *keys],
        *([name, *(_cell(row.get(k)) for k in keys)] for name, row in rows.items()),
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])])
        for line in lines
    )


def markdown(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """A table whose cells stay text."""
    lines = [[re.sub(r"([\\`*<>&|\[\]])", r"\\\1", str(c)) for c in row] for row in (header, *rows)]
    lines.insert(1, ["---"] * len(header))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def describe(name: str, metrics: Metrics) -> str:
    """The overall figures, those of each class, and the protocol."""
    protocols = [textwrap.fill(text, 100) for text in metrics["protocol"].values()]
    return "\n\n".join(
        [table("split", {name: metrics}), table("class", metrics["per_class"]), *protocols]
    )
