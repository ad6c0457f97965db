"""`msbrnn detect`."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from msbrnn_jax.detector import Detector
from msbrnn_jax.errors import InputError
from msbrnn_jax.formats.containers import probe
from msbrnn_jax.formats.labels import write_predictions
from msbrnn_jax.formats.names import find_videos, some
from msbrnn_jax.progress import progress
from msbrnn_jax.scoring import Result, pooled
from msbrnn_jax.threads import CORES, in_threads


def run(model: Path, videos: Sequence[Path], out: Path) -> list[Result]:
    paths = find_videos(videos)
    detector = Detector.load(model)
    total_s = sum(info.duration_s for info in in_threads(probe, paths.values(), CORES))
    out = out.expanduser()
    out.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=out).close()  # Fail now, not after hours, if it cannot be written.

    with progress("detect", total_s, "s") as bar:
        outcomes = list(detector.detect_each(paths, bar.update))
    results = [outcome for outcome in outcomes if isinstance(outcome, Result)]
    if results:
        detections, segments, durations_s = pooled(results)
        write_predictions(out, detections, segments, durations_s)
        print(f"{len(segments)} actions in {len(results)} videos: {out / 'segments.csv'}")
        print(f"{len(detections)} ranked candidates: {out / 'detections.csv'}")
    if failures := [outcome for outcome in outcomes if isinstance(outcome, InputError)]:
        raise InputError(f"Left out of the results: {some(failures, len(failures))}")
    return results
