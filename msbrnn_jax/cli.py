"""The `msbrnn` command: its arguments, and how it reports failure."""

import argparse
import gc
import importlib
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from msbrnn_jax import __version__
from msbrnn_jax.allocator import keep_freed_memory
from msbrnn_jax.data.cache import cache_folder
from msbrnn_jax.errors import DivergedError, InputError


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "msbrnn", description="Fine-grained action detection in long videos.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    demo = command("demo", "Train and detect on a synthetic shopper, with no download.")
    demo.add_argument(
        "--workdir", type=Path, default="msbrnn_demo", metavar="RUN", help="default: %(default)s"
    )

    command("train", "Train a detector from videos and a label table.")

    detect = command("detect", "Find actions in videos.")
    detect.add_argument("model", type=Path, metavar="RUN", help="a run's folder, or its model/")
    detect.add_argument("videos", type=Path, nargs="+", metavar="VIDEO_OR_DIR")
    detect.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the CSV files")

    evaluate = command("evaluate", "Score detections and segments against the truth.")
    evaluate.add_argument("--truth", type=Path, required=True, metavar="PATH", help="the labels")
    evaluate.add_argument("--detections", type=Path, metavar="CSV", help="for mAP")
    evaluate.add_argument("--segments", type=Path, metavar="CSV", help="for F1, edit and accuracy")
    evaluate.add_argument("--split", metavar="NAME", help="train, validation or test")
    evaluate.add_argument("--json", action="store_true", dest="as_json", help="print JSON")
    return parser


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


def _set_up_process() -> None:
    """Choices that a command may make, but that a library should leave to its caller."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    log = logging.getLogger("msbrnn_jax")
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    keep_freed_memory()
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder() / "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")


def _load(command: str) -> ModuleType:
    """Import a command. Modules are never garbage, and searching them for it slows every start."""
    gc.disable()
    try:
        return importlib.import_module(f"msbrnn_jax.commands.{command}")
    finally:
        gc.freeze()
        gc.enable()


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    if arguments[:1] == ["train"]:  # It has a parser of its own, made from the settings.
        options: dict[str, Any] = {"command": "train", "arguments": arguments[1:]}
    else:
        options = vars(_parser().parse_args(arguments))
    _set_up_process()
    try:
        _load(options.pop("command")).run(**options)
    except (InputError, DivergedError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return 0
