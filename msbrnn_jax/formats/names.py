"""Finding videos, naming them, and matching the names that label files use."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msbrnn_jax.errors import InputError

VIDEO_SUFFIXES = frozenset({
    ".3gp", ".asf", ".avi", ".dv", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg",
    ".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv",
})  # fmt: skip


def some(names: Iterable[object], most: int = 5) -> str:
    """A list for a message, cut short."""
    listed = [str(name) for name in names]
    more = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more


def _videos_under(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder, followlinks=True):
        here = Path(parent).resolve()
        looping = {name for name in folders if here.is_relative_to((here / name).resolve())}
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in looping)
        for name in sorted(files):
            if name[0] != "." and Path(name).suffix.lower() in VIDEO_SUFFIXES:
                yield Path(parent, name)


def find_videos(places: Sequence[str | Path]) -> dict[str, Path]:
    """The videos in some files and folders, each under its stem and its sub-folder, if any."""
    found: dict[Path, str] = {}
    for place in (Path(os.path.abspath(Path(place).expanduser())) for place in places):
        if not place.exists():
            raise InputError(f"{place} does not exist.")
        paths = list(_videos_under(place)) if place.is_dir() else [place]
        if not paths:
            raise InputError(f"{place} holds no videos ({' '.join(sorted(VIDEO_SUFFIXES))}).")
        for path in paths:
            found.setdefault(path, _stem(path, place if place.is_dir() else place.parent))
    if len(set(found.values())) < len(found):
        root = Path(os.path.commonpath([path.parent for path in found]))
        found = {path: _stem(path, root) for path in found}
    videos: dict[str, Path] = {}
    for path, name in found.items():
        if videos.setdefault(name, path) != path:
            raise InputError(f"{videos[name]} and {path} would both be called {name}: rename one.")
    return videos


def _stem(path: Path, root: Path) -> str:
    return path.relative_to(root).with_suffix("").as_posix()


def folded(text: str) -> str:
    """Text as it is compared: whatever its letter case, spacing and invisible characters."""
    words = unicodedata.normalize("NFKC", text).casefold().split()
    return "".join(filter(str.isprintable, " ".join(words)))


def bare(name: str) -> str:
    """A video's name with forward slashes and no extension."""
    stem, suffix = os.path.splitext(name)
    return (stem if suffix.lower() in VIDEO_SUFFIXES else name).replace("\\", "/")


def match_names(names: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """The known video that each name means, where there is one.

    Letter case and the extension may differ, and either may have more leading folders.
    """
    exact = set(known)
    whole, ending = defaultdict(list), defaultdict(list)
    for video in sorted(exact):
        parts = tuple(folded(bare(video)).split("/"))
        whole[parts].append(video)
        for cut in range(1, len(parts)):
            ending[parts[cut:]].append(video)
    matched = {}
    folders: dict[str, tuple[str, ...]] = {}
    for name in names:
        parts = tuple(folded(bare(name)).split("/"))
        guesses = [
            sorted(exact & {name}),
            sorted(exact & {bare(name)}),
            whole[parts],
            ending[parts],
        ]
        guesses += [whole[parts[cut:]] for cut in range(1, len(parts))]
        videos = next(filter(None, guesses), [])
        if len(videos) > 1:
            raise InputError(
                f"The video name {name!r} could mean {some(videos)}: write it in full."
            )
        if videos:
            matched[name] = videos[0]
            # day1/cam and day2/cam both end in cam, but they are not one video.
            other = folders.setdefault(videos[0], parts)
            if any(a != b for a, b in zip(other[::-1], parts[::-1], strict=False)):
                raise InputError(
                    f"Both {'/'.join(other)} and {name} could mean the video {videos[0]}: "
                    "give the folder above them."
                )
    return matched
