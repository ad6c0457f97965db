"""Finding videos, naming them, and matching the names that label files use."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from msbrnn_jax.errors import InputError
from msbrnn_jax.formats.files import absolute, existing, is_remote, located
from msbrnn_jax.formats.stills import PICTURE_SUFFIXES, numbered

VIDEO_SUFFIXES = frozenset({
    ".3gp", ".asf", ".avi", ".dv", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg",
    ".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv",
})  # fmt: skip
FEATURE_SUFFIXES = frozenset({".npy"})
_NAMED_SUFFIXES = VIDEO_SUFFIXES | FEATURE_SUFFIXES | PICTURE_SUFFIXES
# What tools and people add to a video's name to name its label file.
_OF_A_LABEL_FILE = re.compile(r"[._ -](labels?|annotations?|audacity|boxes|events)$")


def some(names: Iterable[object], most: int = 5) -> str:
    """A list for a message, cut short."""
    listed = [str(name) for name in names]
    more = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more


def _listings(folder: Any) -> Iterator[tuple[Path, list[str]]]:
    """Each folder in and under one, and its files, leaving out what is hidden."""
    remote = is_remote(folder)
    walk = folder.fs.walk(folder.path) if remote else os.walk(folder, followlinks=True)
    for parent, folders, files in walk:
        here = (
            folder.joinpath(*Path(parent).relative_to(folder.path).parts)
            if remote
            else Path(parent)
        )
        real = here if remote else here.resolve()
        looping = [n for n in folders if not remote and real.is_relative_to((here / n).resolve())]
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in looping)
        yield here, sorted(name for name in files if name and name[0] != ".")


def _videos_under(folder: Path, frames: bool, suffixes: frozenset[str]) -> list[Path]:
    files, stills = [], []
    for parent, names in _listings(folder):
        files += [parent / name for name in names if Path(name).suffix.lower() in suffixes]
        stills += [parent] * (suffixes == VIDEO_SUFFIXES and len(numbered(names)) > 1)
    return files + stills if frames or not files else files


def find_videos(
    places: Sequence[str | Path], frames: bool = False, suffixes: frozenset[str] = VIDEO_SUFFIXES
) -> dict[str, Path]:
    """The videos in some files and folders, each under its stem and its sub-folder, if any.

    Beside video files, folders of numbered pictures count only if `frames` says so.
    """
    found: dict[Path, str] = {}
    for place in (existing(absolute(place)) for place in places):
        paths = _videos_under(place, frames, suffixes) if place.is_dir() else [place]
        if not paths:
            kind = "videos" if suffixes == VIDEO_SUFFIXES else "files to read"
            raise InputError(f"{place} holds no {kind} ({' '.join(sorted(suffixes))}).")
        for path in paths:
            found.setdefault(path, _stem(path, len(place.parts) - (path == place), suffixes))
    if len(set(found.values())) < len(found):
        levels = zip(*(path.parent.parts for path in found), strict=False)
        common = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
        found = {path: _stem(path, common, suffixes) for path in found}
    videos: dict[str, Path] = {}
    for path, name in found.items():
        if videos.setdefault(name, path) != path:
            raise InputError(f"{videos[name]} and {path} would both be called {name}: rename one.")
    return videos


def find_features(places: Sequence[str | Path]) -> dict[str, Path]:
    """.npy files, as `find_videos` finds videos. In the MS-TCN layout they are in features/."""
    folders = [located(place) for place in places]
    inner = [f / "features" if (f / "features").is_dir() else f for f in folders]
    return find_videos(inner, suffixes=FEATURE_SUFFIXES)


def _stem(path: Path, skipped: int, suffixes: frozenset[str]) -> str:
    whole = path.suffix.lower() not in suffixes and path.is_dir()
    return "/".join([*path.parts[skipped:-1], path.name if whole else path.stem])


def folded(text: str) -> str:
    """Text as it is compared: whatever its letter case, spacing and invisible characters."""
    words = unicodedata.normalize("NFKC", text).casefold().split()
    return "".join(filter(str.isprintable, " ".join(words)))


def bare(name: str) -> str:
    """A video's name with forward slashes and no extension."""
    stem, suffix = os.path.splitext(name)
    return (stem if suffix.lower() in _NAMED_SUFFIXES else name).replace("\\", "/")


def _parts(name: str) -> tuple[str, ...]:
    return tuple(folded(bare(name)).split("/"))


class Matcher:
    """Gives the known video that a name means, if there is one.

    Letter case and the extension may differ, and either may have more leading folders.
    """

    def __init__(self, known: Iterable[str]) -> None:
        self._exact = set(known)
        self._whole: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self._ending: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for video in sorted(self._exact):
            parts = _parts(video)
            self._whole[parts].append(video)
            for cut in range(1, len(parts)):
                self._ending[parts[cut:]].append(video)

    def __call__(self, name: str) -> str | None:
        guesses = [sorted(self._exact & {name}), sorted(self._exact & {bare(name)})]
        for parts in (_parts(name), _parts(_OF_A_LABEL_FILE.sub("", name.lower()))):
            guesses += [self._whole[parts], self._ending[parts]]
            guesses += [self._whole[parts[cut:]] for cut in range(1, len(parts))]
        if name.startswith(("/", "..")) or ":" in name:  # A path on the annotator's computer.
            guesses += [self._ending[parts[cut:]] for cut in range(1, len(parts))]
        videos = next(filter(None, guesses), [])
        if len(videos) > 1:
            raise InputError(
                f"The video name {name!r} could mean {some(videos)}: write it in full."
            )
        return videos[0] if videos else None


def match_names(names: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """The known video that each name means, where there is one."""
    match, matched = Matcher(known), {}
    folders: dict[str, tuple[str, ...]] = {}
    for name in names:
        if video := match(name):
            matched[name], parts = video, _parts(name)[:-1]
            # day1/cam and day2/cam both end in cam, but they are not one video.
            other = folders.setdefault(video, _parts(name))
            if any(a != b for a, b in zip(other[-2::-1], parts[::-1], strict=False)):
                raise InputError(
                    f"Both {'/'.join(other)} and {name} could mean the video {video}: "
                    "give the folder above them."
                )
    return matched
