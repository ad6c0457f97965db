"""The model folder: model.json and Orbax weights. It is all that detection needs."""

import dataclasses
import sys
from pathlib import Path
from typing import Any, NamedTuple

from msbrnn_jax.config import BACKBONES, HEADS, Config, Hosts
from msbrnn_jax.errors import InputError
from msbrnn_jax.formats.arrays import load_arrays, save_arrays
from msbrnn_jax.formats.files import atomically, finished, is_remote, located, read_json, write_json
from msbrnn_jax.formats.settings import config_from_dict

FORMAT_VERSION = 2


class SavedModel(NamedTuple):
    """`weights` holds the "streams", if they have any, and the method's own, such as a "head".

    `feature_width` is set if it takes features, and `needs_boxes` if it had a user's boxes.
    """

    config: Config
    classes: list[str]
    weights: dict[str, Any]
    feature_width: int | None = None
    needs_boxes: bool = False
    takes_images: bool = False


def without_paths(config: Config) -> Config:
    """The settings without the places where one user kept things, which may change."""
    places: dict[str, Any] = dict.fromkeys(
        ("videos", "features", "images", "labels", "boxes", "actoms", "cache")
    )
    data = dataclasses.replace(config.data, **places)
    weights = config.model.weights
    name = Path(weights).name if Path(weights).expanduser().exists() else weights
    model = dataclasses.replace(config.model, weights=name)
    return dataclasses.replace(config, workdir=None, data=data, model=model, hosts=Hosts())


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
        "method": model.config.method,
        "classes": model.classes,
        "feature_width": model.feature_width,
        "needs_boxes": model.needs_boxes,
        "takes_images": model.takes_images,
        "settings": dataclasses.asdict(without_paths(model.config)),
    }
    with atomically(folder) as draft:
        save_arrays(draft / "weights", {k: v for k, v in model.weights.items() if v})
        write_json(draft / "model.json", record)


def model_folder(place: str | Path) -> Path:
    """A model folder, or the one in a run folder."""
    place = located(place)
    folder = place if (place / "model.json").is_file() else place / "model"
    if not (finished(folder) and (folder / "model.json").is_file()):
        unfinished = (place / "run.json").exists()
        fix = "run its train command again to finish it" if unfinished else "give a run's folder"
        raise InputError(f"{place} holds no model: {fix}.")
    return folder


def load_model(place: str | Path) -> SavedModel:
    folder = model_folder(place)
    record = read_json(path := folder / "model.json")
    check_version(path, record, FORMAT_VERSION)
    try:
        config = config_from_dict(record["settings"] | {"method": record["method"]})
        classes = list(map(str, record["classes"]))
        if None in dataclasses.astuple(config.chunks):
            raise InputError("the settings of chunks are incomplete")
    except (KeyError, TypeError, InputError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    _refuse_own_code(config, located(place))
    inputs = (
        record.get("feature_width"),
        *(record.get(k, False) for k in ("needs_boxes", "takes_images")),
    )
    return SavedModel(config, classes, load_arrays(folder / "weights"), *inputs)


def _refuse_own_code(config: Config, folder: Path) -> None:
    """Opening someone's model must not run code that came with it."""
    for name in {config.model.backbone, config.model.head} - {*BACKBONES, *HEADS}:
        parts = name.replace(":", ".").split(".")[:-1]
        for module in (Path(root, *parts).resolve() for root in sys.path):
            present = module.is_dir() or any(module.parent.glob(f"{module.name}.*"))
            inside = present and not is_remote(folder) and module.is_relative_to(folder.resolve())
            if inside or "__main__" in parts[1:]:
                raise InputError(
                    f"{folder} would run {name} from inside itself: install that code."
                )
