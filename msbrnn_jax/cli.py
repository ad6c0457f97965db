"""The `msbrnn` command: setting up the process, and reporting failure."""

import gc
import importlib
import logging
import os
import sys
from collections.abc import Sequence
from types import ModuleType

from msbrnn_jax.allocator import collection_paused, keep_freed_memory
from msbrnn_jax.commands.arguments import parse_arguments
from msbrnn_jax.data.cache import compilation_folder
from msbrnn_jax.errors import DivergedError, InputError, Terminated
from msbrnn_jax.signals import termination_raised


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
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(compilation_folder()))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")


def _load(command: str) -> ModuleType:
    """Import a command. Modules are never garbage, and searching them for it slows every start."""
    with collection_paused():
        module = importlib.import_module(f"msbrnn_jax.commands.{command}")
        gc.freeze()
    return module


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        command, options = parse_arguments(sys.argv[1:] if arguments is None else arguments)
        _set_up_process()
        with termination_raised():
            _load(command).run(**options)
    except (InputError, DivergedError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except Terminated as stop:
        print(" ".join(["Terminated.", *stop.args, "Run it again to resume."]), file=sys.stderr)
        return 143
    return 0
