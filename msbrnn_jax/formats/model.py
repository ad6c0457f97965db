"""The model folder: model.json and Orbax weights. It is all that detection needs."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

from msbrnn_jax.config import Config
from msbrnn_jax.errors import InputError
from msbrnn_jax.formats.arrays import load_arrays, save_arrays
from msbrnn_jax.formats.files import atomically, read_json, write_json
from msbrnn_jax.formats.settings import config_from_dict

FORMAT_VERSION = 1
METHOD = "msb_rnn"


class SavedModel(NamedTuple):
    """`weights` holds the variables of the "streams" and of the "head"."""

    config: Config
    classes: list[str]
    weights: dict[str, Any]


def without_paths(config: Config) -> Config:
    """The settings without the places where one user kept things, which may change."""
    data = dataclasses.replace(config.data, videos=None, labels=None, cache=None)
    weights = config.model.weights
    name = Path(weights).name if Path(weights).expanduser().exists() else weights
    model = dataclasses.replace(config.model, weights=name)
    return dataclasses.replace(config, workdir=None, data=data, model=model)


def check_version(path: Path, record: Any, latest: int) -> None:
    """Refuse a JSON record that is not ours, or that a later release wrote."""
    version = record.get("format_version") if isinstance(record, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} was not written by msbrnn_jax: it has no format_version.")
    if version > latest:
        raise InputError(f"{path} has format {version}: upgrade msbrnn_jax to open it.")


def save_model(folder: Path, model: SavedModel) -> None:
    record = {
        "format_version": FORMAT_VERSION,
        "method": METHOD,
        "classes": model.classes,
        "settings": dataclasses.asdict(without_paths(model.config)),
    }
    with atomically(folder) as draft:
        save_arrays(draft / "weights", model.weights)
        write_json(draft / "model.json", record)


def load_model(place: str | Path) -> SavedModel:
    """Open a model folder, or the one in a run folder."""
    place = Path(place).expanduser()
    folder = place if (place / "model.json").is_file() else place / "model"
    path = folder / "model.json"
    if not path.is_file():
        unfinished = (place / "run.json").exists()
        fix = "run its train command again to finish it" if unfinished else "give a run's folder"
        raise InputError(f"{place} holds no model: {fix}.")
    record = read_json(path)
    check_version(path, record, FORMAT_VERSION)
    try:
        if record["method"] != METHOD:
            raise InputError(f"the method {record['method']!r} is unknown")
        config, classes = config_from_dict(record["settings"]), list(map(str, record["classes"]))
        if None in dataclasses.astuple(config.chunks):
            raise InputError("the settings of chunks are incomplete")
    except (KeyError, TypeError, InputError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    return SavedModel(config, classes, load_arrays(folder / "weights"))
