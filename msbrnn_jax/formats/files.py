"""Local and remote paths, and writing so that nothing half-done ever looks finished."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

from msbrnn_jax.errors import InputError

# An object store cannot move a folder into place, so this lies in one until all of it is there.
UPLOADING = ".partial"


def is_remote(path: str | Path) -> bool:
    return "://" in str(path)


def located(place: str | Path) -> Path:
    """A user's path or URL, such as gs://bucket/run."""
    if not is_remote(place):
        return Path(place).expanduser()
    from upath import UPath  # Slow to import.

    try:
        path = UPath(place)
        path.fs  # noqa: B018 - Looking up the file system is what finds a missing package.
    except (ImportError, ValueError) as error:
        raise InputError(f"{place} cannot be opened: {error}. For gs://, install gcsfs.") from None
    return cast(Path, path)


def absolute(place: str | Path) -> Path:
    path = located(place)
    return path if is_remote(path) else Path(os.path.abspath(path))


def existing(place: str | Path) -> Path:
    path = located(place)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    return path


def finished(path: Path) -> bool:
    """Whether `atomically` has written this path, here or on another host."""
    if is_remote(path):
        cast(Any, path).fs.invalidate_cache()
    return path.exists() and not (is_remote(path) and (path / UPLOADING).exists())


def remove(folder: Path) -> None:
    if not is_remote(folder):
        shutil.rmtree(folder, ignore_errors=True)
    elif folder.exists():
        cast(Any, folder).fs.rm(cast(Any, folder).path, recursive=True)


def upload(source: Path, target: Any) -> None:
    """Copy a local file or folder to a remote path."""
    for file in [source] if source.is_file() else filter(Path.is_file, source.rglob("*")):
        destination = target.joinpath(*file.relative_to(source).parts)
        destination.parent.mkdir(parents=True, exist_ok=True)
        target.fs.put_file(str(file), destination.path)


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a local place to write a file or folder, and move it to `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    near = None if is_remote(path) else path.parent
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=near) as scratch:
        draft = Path(scratch, path.name).absolute()
        yield draft
        # Folders are named for what they hold, so one that another run finished first will do.
        if draft.is_dir() and finished(path):
            return
        if near:
            draft.replace(path)
        elif draft.is_file():
            upload(draft, path)
        else:
            remove(path)
            path.mkdir(parents=True, exist_ok=True)
            (path / UPLOADING).write_bytes(b"")
            upload(draft, path)
            (path / UPLOADING).unlink()


@contextmanager
def fetched(folder: Any) -> Iterator[Path]:
    """A folder on the local disk, for libraries that read nothing else."""
    if not is_remote(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        with suppress(FileNotFoundError):
            folder.fs.get(f"{folder.path}/", f"{scratch}/", recursive=True)
        yield Path(scratch)


def write_text(path: Path, text: str) -> None:
    with atomically(path) as draft:
        draft.write_text(text, "utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
