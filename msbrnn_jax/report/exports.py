"""Results for other programs."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from msbrnn_jax.formats.annotations.activitynet import write_activitynet
from msbrnn_jax.formats.annotations.elan import write_eaf
from msbrnn_jax.formats.annotations.subtitles import write_subtitles
from msbrnn_jax.formats.names import some
from msbrnn_jax.formats.tables import write_table
from msbrnn_jax.results import Result, pooled
from msbrnn_jax.segments import grouped

log = logging.getLogger(__name__)


def write_bouts(out: Path, results: Sequence[Result]) -> Path:
    """A row for every video and class, so that a class that never happens counts as zero."""
    rows = []
    for result in results:
        of_class = grouped(result.segments, "label")
        for name in result.classes:
            bouts = of_class.get(name, [])
            total_s = sum(bout.end - bout.start for bout in bouts)
            figures = [round(total_s, 6), round(100 * total_s / result.duration_s, 3)]
            figures += [round(total_s / len(bouts), 6), bouts[0].start] if bouts else []
            rows.append([result.video, name, len(bouts), *figures, "", ""][:7])
    header = "video", "label", "count", "total_s", "percent_of_video", "mean_s", "first_start_s"
    write_table(out / "bouts.csv", header, rows)
    return out / "bouts.csv"


def write_export(
    kind: str, out: Path, results: Sequence[Result], videos: Mapping[str, Path]
) -> Path:
    if kind == "activitynet":
        detections, _, durations_s = pooled(results)
        write_activitynet(out / "activitynet.json", durations_s, detections)
        return out / "activitynet.json"
    kept = []
    for result in results:
        if kind == "subtitles":
            write_subtitles(out / kind / f"{result.video}.vtt", result.segments)
        elif (path := out / kind / f"{result.video}.eaf").exists():
            kept.append(path.name)
        else:
            write_eaf(path, result.video, videos[result.video], result.segments)
    if kept:
        log.warning("Not replaced, since they may hold your corrections: %s.", some(kept))
    return out / kind
