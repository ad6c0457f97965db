"""A run's folder: which settings and data it belongs to, and its finished stages."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from msbrnn_jax.config import Config
from msbrnn_jax.data.cache import cache_folder, digest, file_digest
from msbrnn_jax.data.dataset import Dataset
from msbrnn_jax.errors import InputError
from msbrnn_jax.formats.arrays import load_arrays, save_arrays
from msbrnn_jax.formats.files import read_json, write_json
from msbrnn_jax.formats.model import check_version, without_paths
from msbrnn_jax.formats.names import some
from msbrnn_jax.formats.settings import flattened
from msbrnn_jax.models.weights import Variables, weights_file
from msbrnn_jax.training.checkpoints import Checkpoints
from msbrnn_jax.training.jobs import Job
from msbrnn_jax.training.loop import fit

FORMAT_VERSION = 1
OUTPUTS = ("model", "stages", "logs", "predictions", "metrics.json", "timeline.png")
# These change where things are and how long they take, but not the result.
FREE_SETTINGS = ("data.memory_gb", "streams.checkpoint_s", "temporal.checkpoint_s", "model.weights")


def _identity(config: Config, dataset: Dataset) -> dict[str, Any]:
    weights = weights_file(config.model)
    labels = [(video.name, video.split, video.actions) for video in dataset.videos]
    contents = {
        "data.videos": digest([video.content for video in dataset.videos]),
        "data.labels": digest(labels),
        "model.weights": weights and file_digest(cache_folder(config.data.cache), weights),
    }
    settings = {k: v for k, v in flattened(without_paths(config)).items() if k not in FREE_SETTINGS}
    record = {"format_version": FORMAT_VERSION, "settings": settings, "contents": contents}
    return json.loads(json.dumps(record))


def _differences(stored: dict[str, Any], given: dict[str, Any]) -> list[str]:
    # A setting that a later release adds is missing from an older run, and has its default there.
    before = json.loads(json.dumps(flattened(Config()))) | stored["settings"]
    changed = [
        f"{key} ({before[key]} there, {value} now)"
        for key, value in given["settings"].items()
        if before[key] != value
    ]
    contents = given["contents"].items()
    return changed + [f"the content of {k}" for k, v in contents if stored["contents"].get(k) != v]


class Run:
    """An open run folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.model = folder / "model"

    def stage(self, name: str, make_job: Callable[[], Job]) -> Variables:
        """The variables that a stage of training ends with. A finished one is only read."""
        folder = self.folder / "stages" / name
        if not (folder / "result").exists():
            checkpoints = Checkpoints(folder / "checkpoints")
            save_arrays(
                folder / "result", fit(make_job(), checkpoints, self.folder / "logs" / name)
            )
            shutil.rmtree(checkpoints.folder, ignore_errors=True)
        return load_arrays(folder / "result")

    def drop_stages(self) -> None:
        """Free the stages' copies of the weights, once the model holds them."""
        shutil.rmtree(self.folder / "stages", ignore_errors=True)


@contextmanager
def open_run(folder: Path, config: Config, dataset: Dataset) -> Iterator[Run]:
    """Start or resume a run, unless the folder holds the results of another."""
    given, path = _identity(config, dataset), folder / "run.json"
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"Another process is training in {folder}.") from None
    with lock:
        if path.exists():
            stored = read_json(path)
            check_version(path, stored, FORMAT_VERSION)
            if differences := _differences(stored, given):
                raise InputError(
                    f"{folder} belongs to a run that differs in {some(differences, 20)}. "
                    "Choose another --workdir."
                )
        elif taken := [name for name in OUTPUTS if (folder / name).exists()]:
            raise InputError(
                f"{folder} is not a run, but has {some(taken)}. Choose another --workdir."
            )
        else:
            write_json(path, given)
        yield Run(folder)
