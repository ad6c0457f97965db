"""A run's folder: which settings and data it belongs to, and its finished stages."""

import json
import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import filelock

from msbrnn_jax.config import Config, applies, input_kind, replace_settings
from msbrnn_jax.config.parsing import flatten_config
from msbrnn_jax.data.dataset import Dataset
from msbrnn_jax.data.labels.intervals import SPLITS
from msbrnn_jax.errors import InputError, format_list
from msbrnn_jax.evaluation.predictions import read_durations
from msbrnn_jax.models.fingerprints import Behaviour, behaviour, edited_networks
from msbrnn_jax.models.migration import (
    keep_earlier_choices,
    labels_digest,
    migrate_run_record,
    migrate_variables,
)
from msbrnn_jax.models.pretrained import weights_file
from msbrnn_jax.models.saved import check_version, without_paths
from msbrnn_jax.models.types import Variables
from msbrnn_jax.runtime import hosts
from msbrnn_jax.runtime.arrays import load_arrays, save_arrays
from msbrnn_jax.runtime.cache import cache_folder, file_digest
from msbrnn_jax.runtime.files import (
    digest,
    existing_path,
    is_complete,
    is_remote,
    make_folder,
    read_json,
    remove,
    write_json,
)
from msbrnn_jax.training.checkpoints import Checkpoints
from msbrnn_jax.training.curves import CURVES_FILE
from msbrnn_jax.training.jobs import Job
from msbrnn_jax.training.loop import fit

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
OUTPUTS = ("model", "stages", "logs", "predictions", "metrics.json", "timeline.png", "report.html")
# These change where things are and how long they take, but not the result.
FREE_SETTINGS = (
    "data.memory_gb",
    # What these do shows in the digests of the videos and the labels.
    "data.after_last_label",
    "data.columns",
    "data.first_frame",
    "data.fps",
    "streams.checkpoint_s",
    "temporal.checkpoint_s",
    "model.weights",
    "streams.rematerialise",
)


def _identity(config: Config, dataset: Dataset) -> dict[str, Any]:
    """The content of run.json: all that a resumed run must have in common with its start."""
    inputs = input_kind(config)
    assert inputs is not None
    weights = weights_file(config.model.backbone, config.model.weights) if inputs.is_video else None
    contents = {
        "data.videos": digest([video.content for video in dataset.videos]),
        "data.labels": labels_digest(dataset),
        "model.weights": weights and file_digest(cache_folder(config.data.cache), weights),
    }
    if config.data.actoms:
        contents["data.actoms"] = file_digest(
            cache_folder(config.data.cache), existing_path(config.data.actoms)
        )
    settings = {
        k: v
        for k, v in flatten_config(without_paths(config)).items()
        if k not in FREE_SETTINGS and applies(k, config)
    }
    record = {
        "format_version": FORMAT_VERSION,
        "settings": settings,
        "contents": contents,
        "behaviour": behaviour(config, inputs),
    }
    return json.loads(json.dumps(record))


def _read_run(path: Path) -> dict[str, Any]:
    check_version(path, stored := read_json(path), FORMAT_VERSION)
    if not all(isinstance(stored.get(part), dict) for part in ("settings", "contents")):
        raise InputError(f"{path} is damaged: it lacks the run's settings or contents.")
    return migrate_run_record(stored)


def resumed_inputs(folder: Path, config: Config, dataset: Dataset) -> tuple[Config, Dataset]:
    """The settings and the data, with the choices of any run that has begun in a folder."""
    if (folder / "run.json").exists() and _holds_work(folder):
        record = _read_run(folder / "run.json")
        config, dataset = keep_earlier_choices(record, config, dataset)
        # The box is chosen from optical flow, whose rounding differs between devices.
        if not (config.motion.box_size or config.motion.region or config.data.boxes):
            stored, region = record["settings"], record["settings"].get("motion.region")
            box = {"box_size": stored.get("motion.box_size"), "region": region and tuple(region)}
            config = replace_settings(config, motion=box)
    return config, dataset


def _differences(stored: dict[str, Any], current: dict[str, Any]) -> list[str]:
    # A setting that a later release added is missing from an older run, and has its default.
    before = json.loads(json.dumps(flatten_config(Config()))) | stored["settings"]
    settings = [
        f"{key} ({before[key]} there, {value} now)"
        for key, value in current["settings"].items()
        if before[key] != value
    ]
    contents = current["contents"].items()
    changed_files = [f"the content of {k}" for k, v in contents if stored["contents"].get(k) != v]
    code = edited_networks(stored["behaviour"], current["behaviour"])
    return settings + changed_files + [f"the code of {name}" for name in code]


class Run:
    """An open run folder. Runs with the same `shared` folder train the same stage only once."""

    def __init__(self, folder: Path, identity: dict[str, Any], shared: Path | None) -> None:
        self.folder, self.model = folder, folder / "model"
        self.behaviour: Behaviour = identity["behaviour"]
        self._identity, self._shared = identity, shared

    def has(self, name: str) -> bool:
        """Whether the run has finished writing a file or folder. All hosts get the same answer."""
        return hosts.run_on_leader(lambda: is_complete(self.folder / name))

    def stage(
        self,
        name: str,
        make_job: Callable[[], Job],
        ignored_settings: Collection[str] | None = None,
    ) -> Variables:
        """Train one stage and return its variables, or load them if it has already finished.

        Args:
            name: The stage's folder under RUN/stages.
            make_job: Builds the job. It is called only if training is needed, since it may fill
                the cache of clips.
            ignored_settings: Dotted names of the settings that cannot affect this stage, or
                patterns such as "temporal.*". In an ablation, runs that differ only in these reuse
                one result. None turns reuse off.
        """
        folder, logs = self.folder / "stages" / name, self.folder / "logs" / name
        checkpoints, kept = Checkpoints(folder / "checkpoints"), folder
        if self._shared and ignored_settings is not None:
            settings = {
                key: value
                for key, value in self._identity["settings"].items()
                if not any(fnmatchcase(key, pattern) for pattern in ignored_settings)
            }
            code = [item for item in self.behaviour.items() if item[0] in settings.values()]
            kept = self._shared / digest(name, settings, self._identity["contents"], *code)

        def keep(variables: Variables) -> None:
            write_json(kept / CURVES_FILE, read_json(logs / CURVES_FILE))
            if not is_complete(
                kept / "result"
            ):  # Another run of an ablation may have been quicker.
                save_arrays(kept / "result", variables)
            remove(checkpoints.folder)

        if not hosts.run_on_leader(lambda: is_complete(kept / "result")):
            hosts.run_on_leader(partial(keep, fit(make_job(), checkpoints, logs)))
        elif hosts.is_leader() and kept != folder:
            write_json(logs / CURVES_FILE, read_json(kept / CURVES_FILE))
        return migrate_variables(load_arrays(kept / "result"))

    def decision(self, name: str, decide: Callable[[], bool]) -> bool:
        """Decide something once, so that a resumed run agrees even on another kind of device."""
        if not self.has(path := f"stages/{name}.json"):
            hosts.run_on_leader(partial(write_json, self.folder / path, {name: decide()}))
        return hosts.run_on_leader(lambda: read_json(self.folder / path)[name])

    def drop_stages(self) -> None:
        """Free the stages' copies of the weights, once the model holds them."""
        hosts.run_on_leader(lambda: remove(self.folder / "stages"))


@contextmanager
def open_run(
    folder: Path, config: Config, dataset: Dataset, shared: Path | None = None
) -> Iterator[Run]:
    """Start or resume a run, unless the folder holds the results of another."""
    current = _identity(config, dataset)
    if any(_differences(other, current) for other in hosts.all_gather(lambda: current)):
        raise InputError("The hosts were given different settings or data.")
    with ExitStack() as held:
        hosts.run_on_leader(lambda: _claim(folder, current, held))
        yield Run(folder, current, shared)


def _holds_work(folder: Path) -> bool:
    """Whether a run got as far as any weights. Until then, other settings may take its folder."""
    patterns = "model", "metrics.json", "stages/*/result", "stages/*/checkpoints/[0-9]*"
    return any(is_complete(path) for pattern in patterns for path in folder.glob(pattern))


def splits_of(folder: Path) -> dict[str, str]:
    """The split that each video was in, in a finished run. It is empty for any other folder."""
    tables = {split: folder / "predictions" / split / "segments.csv" for split in SPLITS}
    return {video: split for split, table in tables.items() for video in read_durations(table)}


def _claim(folder: Path, current: dict[str, Any], held: ExitStack) -> None:
    make_folder(folder)
    try:
        if not is_remote(folder):
            held.enter_context(filelock.FileLock(folder / ".lock").acquire(blocking=False))
    except filelock.Timeout:
        raise InputError(f"Another process is training in {folder}.") from None
    if (path := folder / "run.json").exists():
        if not (differences := _differences(_read_run(path), current)):
            return
        if _holds_work(folder):
            raise InputError(
                f"{folder} belongs to a run that differs in {format_list(differences, 20)}. "
                "Choose another --workdir."
            )
        for name in ("stages", "logs"):
            remove(folder / name)
        write_json(path, current)
    elif taken := [name for name in OUTPUTS if (folder / name).exists()]:
        raise InputError(
            f"{folder} is not a run, but has {format_list(taken)}. Choose another --workdir."
        )
    else:
        write_json(path, current)
