"""Settings from YAML files, dotted flags and saved JSON."""

import dataclasses
import difflib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentError, ArgumentParser

from msbrnn_jax.config import Config
from msbrnn_jax.errors import InputError

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the configs inside the package; a checkout has them beside it.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="msbrnn train",
        usage="%(prog)s --config cpu --data.videos=DIR --data.labels=PATH --workdir=RUN ...",
        description=f"Train a detector. --config takes a YAML file or one of: {_shipped_names()}.",
        exit_on_error=False,
        allow_abbrev=False,
    )
    parser.add_argument("--config", action="config", help="Settings to start from. Flags win.")
    parser.add_class_arguments(Config)
    return parser


def _shipped_names() -> str:
    return ", ".join(sorted(path.stem for path in SHIPPED.glob("*.yaml")))


def _config_file(name: str) -> str:
    for path in (Path(name).expanduser(), SHIPPED / name, SHIPPED / f"{name}.yaml"):
        if path.is_file():
            return str(path)
    raise InputError(f"--config {name} is neither a file nor one of: {_shipped_names()}.")


def flattened(config: Config) -> dict[str, Any]:
    """Every setting under its dotted name."""
    flat = {}
    for key, value in dataclasses.asdict(config).items():
        inner = (
            {f"{key}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {key: value}
        )
        flat.update(inner)
    return flat


def parse_config(arguments: Sequence[str]) -> Config:
    """Settings as `msbrnn train` takes them. Flags override config files, whatever their order.

    >>> parse_config(["--config", "cpu", "--chunks.stride=4"]).chunks.stride
    4
    """
    files, flags, known = [], [], flattened(Config())
    words = iter(arguments)
    for word in words:
        key, joined, value = word.partition("=")
        if key == "--config":
            files += ["--config", _config_file(value if joined else next(words, ""))]
        elif key.startswith("--") and key[2:] not in (*known, "help", "print_config"):
            close = difflib.get_close_matches(key[2:], known, 1)
            hint = f"Did you mean --{close[0]}?" if close else "See msbrnn train --help."
            raise InputError(f"There is no setting {key}. {hint}")
        else:
            flags.append(word)
    try:
        return _build(_parser().parse_args(files + flags).as_dict())
    except ArgumentError as error:
        raise InputError(_one_line(error)) from None


def config_from_dict(values: dict[str, Any]) -> Config:
    """Settings from `dataclasses.asdict`, after a trip through JSON. Types are checked."""
    try:
        return _build(_parser().parse_object(values).as_dict())
    except ArgumentError as error:
        raise InputError(_one_line(error)) from None


def _build(values: dict[str, Any]) -> Config:
    settings = {}
    for field in dataclasses.fields(Config):
        value = values[field.name]
        if dataclasses.is_dataclass(field.default):
            if not isinstance(value, dict):
                raise InputError(f"{field.name} is a section of settings, not a value.")
            value = dataclasses.replace(getattr(Config, field.name), **value)
        settings[field.name] = value
    return Config(**settings)


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())
