"""The cache that runs share. An entry's name is a digest of all that went into it."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import platformdirs

from msbrnn_jax.formats.files import absolute, is_remote, write_text

# Raise this whenever decoding, motion or a record's layout changes what a key would hold.
VERSION = 1


def cache_folder(chosen: str | None = None) -> Path:
    place = chosen or os.environ.get("MSBRNN_CACHE") or platformdirs.user_cache_dir("msbrnn")
    return absolute(place)


def compilation_folder() -> Path:
    """Compiled programs suit one machine, so they stay on it."""
    folder = cache_folder()
    return (platformdirs.user_cache_path("msbrnn") if is_remote(folder) else folder) / "compiled"


def digest(*parts: Any) -> str:
    """A name for values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def entry(cache: Path, kind: str, *parts: Any) -> Path:
    return cache / kind / digest(VERSION, *parts)


def stamp(path: Any) -> list[Any]:
    """Something that changes whenever a file, or any in a folder, does. Nothing is read."""
    if path.is_dir():
        return [stamp(inner) for inner in sorted(path.iterdir())]
    if is_remote(path):
        return [str(path), path.fs.ukey(path.path)]
    status = path.stat()
    return [
        str(path.resolve()),
        status.st_ino,
        status.st_size,
        status.st_mtime_ns,
        status.st_ctime_ns,
    ]


def file_digest(cache: Path, path: Path) -> str:
    """A name for a file's or folder's content. It is read again only once it has changed."""
    note = entry(cache, "digests", stamp(path))
    if not note.exists():
        hashed = hashlib.sha256()
        for inner in (
            sorted(filter(lambda p: p.is_file(), path.iterdir())) if path.is_dir() else [path]
        ):
            hashed.update(b"" if inner == path else inner.name.encode())
            with inner.open("rb") as file:
                while block := file.read(2**22):
                    hashed.update(block)
        write_text(note, hashed.hexdigest()[:32])
    return note.read_text()
