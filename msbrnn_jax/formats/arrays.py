"""Nested dictionaries of arrays on disk, through Orbax."""

from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

from msbrnn_jax.errors import InputError
from msbrnn_jax.formats.files import atomically


def save_arrays(path: Path, tree: dict[str, Any]) -> None:
    """Save from the host, so that no device layout is stored and any devices can restore it."""
    with atomically(path) as draft:
        with ocp.PyTreeCheckpointer() as checkpointer:
            checkpointer.save(draft, jax.device_get(tree))
        # Orbax notes the folder's full path there, and models get shared.
        (draft / "commit_success.txt").write_text("")


def load_arrays(path: Path) -> dict[str, Any]:
    try:
        with ocp.PyTreeCheckpointer() as checkpointer:
            return checkpointer.restore(path.absolute())
    except Exception as error:  # Orbax wraps the errors of its storage layer in plain Exception.
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"The weights in {path} are missing or damaged: {cause}") from None
