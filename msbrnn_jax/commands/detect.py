"""`msbrnn detect`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msbrnn_jax import hosts
from msbrnn_jax.commands.batches import Record, each_once, fail_for
from msbrnn_jax.config import Hosts
from msbrnn_jax.data.cache import stamp
from msbrnn_jax.detector import Detector, find_inputs, footage_for
from msbrnn_jax.errors import InputError
from msbrnn_jax.formats.files import absolute
from msbrnn_jax.formats.footage import Footage
from msbrnn_jax.formats.model import load_model, model_folder
from msbrnn_jax.pipeline import Advance
from msbrnn_jax.report.exports import write_bouts, write_export, write_results
from msbrnn_jax.results import Result, pooled

RENDERED = "rendered"


def run(
    model: str,
    videos: Sequence[str],
    out: str,
    render: bool = False,
    export: Sequence[str] = (),
    boxes: str | None = None,
    fps: float | None = None,
    among: Hosts = Hosts(),  # noqa: B008 - It is frozen.
) -> None:
    with hosts.joined(among) as leading:
        saved, folder = load_model(model), absolute(out)
        if render and (saved.feature_width or saved.takes_images):
            raise InputError("--render needs videos, but the model takes features or images.")
        paths = find_inputs(saved, videos, fps)
        own = [name for name, path in paths.items() if folder / RENDERED in path.parents]
        paths = {name: path for name, path in paths.items() if name not in own} or paths
        footage = footage_for(saved, paths, boxes, fps)

        def detect(share: Mapping[str, Footage], advance: Advance) -> Iterator[Record | InputError]:
            for outcome in Detector(saved).detect_footage(share, advance):
                yield outcome if isinstance(outcome, InputError) else outcome.as_record()

        key = hosts.once(lambda: stamp(model_folder(model)))
        records, errors = each_once("detect", saved, key, footage, folder, detect)
        results = list(map(Result.from_record, records.values()))
        if results and leading:
            _write(folder, results, paths, export)
        if results and render:
            hosts.shared(results, lambda share: _render(folder / RENDERED, share, footage))
    fail_for(errors, len(paths))


def _write(out: Path, results: list[Result], paths: dict[str, Path], export: Sequence[str]) -> None:
    detections, segments, _ = pooled(results)
    write_results(out, results)
    print(f"{len(segments)} actions in {len(results)} videos: {out / 'segments.csv'}")
    print(f"{len(detections)} ranked candidates: {out / 'detections.csv'}")
    print(f"Counts and durations: {write_bouts(out, results)}")
    for kind in dict.fromkeys(export):
        print(f"For {kind}: {write_export(kind, out, results, paths)}")


def _render(out: Path, results: Sequence[Result], footage: dict[str, Footage]) -> Iterator[None]:
    from msbrnn_jax.report.render import render_video  # Matplotlib is slow to import.

    for result in results:
        path, fps, _ = footage[result.video]
        print(f"To watch: {render_video(result, path, out / f'{result.video}.mp4', fps)}")
        yield None
