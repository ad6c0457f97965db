"""All that exists to open what earlier releases stored. It is applied as that is loaded.

Stored files are never rewritten. Each function leaves what is already in today's form as it is.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import jax
from flax.traverse_util import flatten_dict, unflatten_dict

from msbrnn_jax.config import Config, InputKind, replace_settings
from msbrnn_jax.data.dataset import Dataset
from msbrnn_jax.data.splits import assign_splits
from msbrnn_jax.models.types import Variables
from msbrnn_jax.runtime.files import digest

log = logging.getLogger(__name__)

# What earlier releases did, where they had no setting for it.
_EARLIER_MODEL = {"outputs": "exclusive", "decoding": "runs", "pooling": "nearest"}
_EARLIER_TRAINING = {
    **{f"augment.{name}": 0.0 for name in ("features", "zoom", "rotate", "stretch", "mix")},
    "streams.balance": 0.0,
    "streams.colour_dropout": 0.0,
    "temporal.balance": 0.0,
}
_DEFAULTS_THAT_CHANGED = (
    *(f"model.{name}" for name in _EARLIER_MODEL),
    *_EARLIER_TRAINING,
    "chunks.fps",
    "chunks.stride",
    "model.head",
    "model.tcn_stages",
    *(
        f"streams.{name}"
        for name in ("head", "epochs", "batch", "window", "min_steps", "learning_rate", "dropout")
    ),
    "temporal.learning_rate",
    "temporal.min_steps",
)

# What comes before a head's own names: in a model, in a stage's result, or in a checkpoint.
_HEAD = r"^((?:head/|\d/variables/|\d/optimiser/[\d/]+)?\w+/(?:head/)?)"
# Up to model format 2 and run format 1, by the start of a path within a head. They apply in order.
_RENAMES = (
    (r"fusion/", "projections_0/"),
    (r"fusion(\d+)/", r"projections_\2/"),
    (r"(?:lstm|network)/", "temporal_0/"),
    (r"(?:lstm|network)(\d+)/", r"temporal_\2/"),
    (r"(frame_|people_|)spread$", r"\2std"),
    (r"asking$", "w_query"),
    (r"judging$", "w_score"),
    (r"taking$", "w_input"),
    (r"(context|tracks)/Dense_0/", r"\2/lstm_forward/input/"),
    (r"(context|tracks)/Dense_1/", r"\2/lstm_backward/input/"),
    (r"(context|tracks)/(forward|backward)$", r"\2/lstm_\3/recurrent"),
)
# Only within our own LSTM head, since a user's network may have the same names.
_LSTM_RENAMES = (
    (r"(lstm\d*)/(forward|backward)_(input|recurrent)", r"\2/lstm_\3/\4"),
    (r"(lstm\d*)/(forward|backward)_classifier", r"\2/classifier_\3"),
)


def _rename(path: str) -> str:
    for old, new in (*_LSTM_RENAMES, *_RENAMES):
        path = re.sub(_HEAD + old, rf"\g<1>{new}", path)
    return path


def migrate_variables(variables: Variables) -> Variables:
    """A model's weights or a stage's result, under today's names."""
    migrated = {}
    for path, array in flatten_dict(variables, keep_empty_nodes=True).items():
        migrated[tuple(_rename("/".join(path)).split("/"))] = array
    return unflatten_dict(migrated)


def migrate_checkpoint(stored: Mapping[str, Any], template: Any) -> Any:
    """A checkpoint of run format 1, which is flat, in the structure of `template`.

    Raises:
        KeyError: It lacks one of the template's arrays.
    """
    arrays = {_rename(name.replace("-", "/")): array for name, array in stored.items()}

    def array_at(path: tuple, _: Any) -> Any:
        return arrays[jax.tree_util.keystr(path, simple=True, separator="/").replace("-", "/")]

    return jax.tree.map_with_path(array_at, template)


def migrate_model_record(record: dict[str, Any]) -> dict[str, Any]:
    """The content of a model.json, with the keys that today's has."""
    if record["format_version"] >= 3:
        return record
    if record.get("feature_width") is not None:
        inputs = InputKind.FEATURES
    elif record.get("takes_images"):
        inputs = InputKind.IMAGES
    else:
        inputs = InputKind.VIDEOS_WITH_BOXES if record.get("needs_boxes") else InputKind.VIDEOS
    settings = record["settings"]
    settings = settings | {"model": _EARLIER_MODEL | settings["model"]}
    return record | {"inputs": inputs.value, "settings": settings, "weights_checksum": None}


def migrate_run_record(record: dict[str, Any]) -> dict[str, Any]:
    """The content of a run.json, with the keys that today's has."""
    settings = record["settings"]
    if record["format_version"] == 1:
        earlier = {f"model.{name}": value for name, value in _EARLIER_MODEL.items()}
        settings = earlier | _EARLIER_TRAINING | settings
    return {"behaviour": {}} | record | {"settings": settings}


def labels_digest(dataset: Dataset) -> str:
    """A name for the labels and splits, as every run.json has it."""
    return digest([(video.name, video.split, video.spans) for video in dataset.videos])


def keep_earlier_choices(
    record: dict[str, Any], config: Config, dataset: Dataset
) -> tuple[Config, Dataset]:
    """The settings and splits to resume a run with, where its release chose them by other rules.

    A run of format 1 had other defaults, shipped configs and strides. It kept groups together only
    if one table had a `group` column, and took the first validation split that it drew.

    Args:
        record: Its run.json, from `migrate_run_record`.
        config: The settings as the user gives them now.
        dataset: The data as it is read and split now.
    """
    if record["format_version"] > 1:
        return config, dataset
    sections: dict[str, dict[str, Any]] = defaultdict(dict)
    for key in _DEFAULTS_THAT_CHANGED:
        if key not in config.context.user_set and key in record["settings"]:
            section, name = key.split(".")
            sections[section][name] = record["settings"][key]
    config = replace_settings(config, **sections)
    stored_digest = record["contents"].get("data.labels")
    if stored_digest == labels_digest(dataset):
        return config, dataset
    labels = {video.name: video.labels for video in dataset.videos}
    apart = {name: name for name in labels}
    for groups in ({video.name: video.group or video.name for video in dataset.videos}, apart):
        splits = assign_splits(labels, groups, config.data, config.seed, draws=1)
        videos = [video._replace(split=splits[video.name]) for video in dataset.videos]
        if stored_digest == labels_digest(earlier := dataset._replace(videos=videos)):
            log.warning("This run keeps the splits that it began with, chosen by an earlier rule.")
            return config, earlier
    return config, dataset
