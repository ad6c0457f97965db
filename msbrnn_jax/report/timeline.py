"""Timelines of predicted segments against the truth."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from msbrnn_jax.formats.files import atomically
from msbrnn_jax.scoring import Result
from msbrnn_jax.segments import Segment, class_names, grouped

_PALETTE = [
    matplotlib.colormaps[name](index)
    for name, indices in (
        ("tab20", range(0, 20, 2)),
        ("tab20b", range(0, 20, 2)),
        ("tab20", range(1, 20, 2)),
    )
    for index in indices
]


def draw_timelines(results: Sequence[Result], truth: Sequence[Segment] = ()) -> Figure:
    """A strip for each video's segments, under one for its truth if that is given."""
    actual = grouped(truth, "video")
    strips = [
        {"predicted": result.segments}
        | ({"truth": actual[result.video]} if result.video in actual else {})
        for result in results
    ]
    shown = class_names(segment for strip in strips for row in strip.values() for segment in row)
    colours = {name: _PALETTE[number % len(_PALETTE)] for number, name in enumerate(shown)}
    columns = max(1, min(len(shown), 110 // (6 + max(map(len, shown), default=0))))
    height = 0.5 + 1.15 * len(results) + 0.22 * -(-len(shown) // columns)

    # Users' names stay text: a dollar sign must not start a formula.
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
        figure = Figure((10, height), dpi=110, layout="constrained")
        panels = figure.subplots(len(results), squeeze=False)[:, 0]
        for axes, result, strip in zip(panels, results, strips, strict=True):
            for row, segments in enumerate(strip.values()):
                actions = [segment for segment in segments if segment.label]
                axes.broken_barh([(0, result.duration_s)], (row - 0.4, 0.8), color="0.94")
                spans = [(s.start, max(s.end - s.start, result.duration_s / 1000)) for s in actions]
                axes.broken_barh(
                    spans, (row - 0.4, 0.8), facecolors=[colours[s.label] for s in actions]
                )
            axes.set_yticks(range(len(strip)), list(strip))
            axes.set_xlim(0, result.duration_s)
            axes.set_title(result.video, loc="left", fontsize=10)
            axes.tick_params(left=False)
            axes.spines[["left", "right", "top"]].set_visible(False)
        panels[-1].set_xlabel("seconds")
        patches = [Patch(color=colour) for colour in colours.values()]
        figure.legend(patches, shown, loc="outside lower center", ncols=columns, frameon=False)
    return figure


def save_timelines(path: Path, results: Sequence[Result], truth: Sequence[Segment] = ()) -> None:
    with atomically(path) as draft:
        draw_timelines(results, truth).savefig(draft)
