"""The cache that runs share. An entry's name is a digest of all that went into it."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import platformdirs

from msbrnn_jax.formats.files import atomically

# Raise this whenever decoding, motion or a record's layout changes what a key would hold.
VERSION = 1


def cache_folder(chosen: str | None = None) -> Path:
    place = chosen or os.environ.get("MSBRNN_CACHE") or platformdirs.user_cache_dir("msbrnn")
    return Path(place).expanduser().absolute()


def digest(*parts: Any) -> str:
    """A name for values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def entry(cache: Path, kind: str, *parts: Any) -> Path:
    return cache / kind / digest(VERSION, *parts)


def file_digest(cache: Path, path: Path) -> str:
    """A name for a file's content. The file is read again only after the system sees it change."""
    status = path.stat()
    identity = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    note = entry(cache, "digests", str(path.resolve()), identity)
    if not note.exists():
        with path.open("rb") as file, atomically(note) as draft:
            draft.write_text(hashlib.file_digest(file, "sha256").hexdigest()[:32])
    return note.read_text()
