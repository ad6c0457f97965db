"""Nested dictionaries of arrays on disk, through Orbax."""

from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

from msbrnn_jax.errors import InputError
from msbrnn_jax.formats.files import atomically, fetched


def _checkpointer() -> ocp.Checkpointer:
    """One that waits for no other host: one host writes, and each reads by itself."""
    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(host, {host}, f"host{host}")
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _cause(error: Exception) -> str:
    """Orbax wraps the errors of its storage layer in plain Exception, many lines long."""
    return str(error).partition("\n")[0][:200]


def save_arrays(path: Path, tree: dict[str, Any]) -> None:
    """Save from the host, so that no device layout is stored and any devices can restore it."""
    with atomically(path) as draft:
        try:
            with _checkpointer() as checkpointer:
                checkpointer.save(draft, jax.device_get(tree))
        except Exception as error:
            raise OSError(f"{path} could not be written: {_cause(error)}") from None
        # Orbax notes the folder's full path there, and models get shared.
        (draft / "commit_success.txt").write_text("")


def load_arrays(path: Path) -> dict[str, Any]:
    try:
        with fetched(path) as local, _checkpointer() as checkpointer:
            return checkpointer.restore(local.absolute())
    except Exception as error:
        raise InputError(f"The weights in {path} are missing or damaged: {_cause(error)}") from None
