"""Writing so that an interruption never leaves something that looks finished."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msbrnn_jax.errors import InputError


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a place to write a file or folder, and move it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch:
        draft = Path(scratch, path.name).absolute()
        yield draft
        # Folders are named for what they hold, so one that another run finished first will do.
        if not (draft.is_dir() and path.is_dir()):
            draft.replace(path)


def write_json(path: Path, value: Any) -> None:
    with atomically(path) as draft:
        draft.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", "utf-8")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None
