"""Working through a folder of videos: on several hosts, past bad files, and only once."""

import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from flax import serialization

from msbrnn_jax import __version__, hosts
from msbrnn_jax.data.cache import digest, stamp
from msbrnn_jax.errors import InputError
from msbrnn_jax.formats.files import atomically, is_remote
from msbrnn_jax.formats.footage import Footage, describe
from msbrnn_jax.formats.model import SavedModel
from msbrnn_jax.pipeline import Advance
from msbrnn_jax.progress import progress
from msbrnn_jax.threads import CORES, in_threads

Record = dict[str, Any]
Work = Callable[[Mapping[str, Footage], Advance], Iterable[Record | InputError]]


def each_once(
    title: str,
    model: SavedModel,
    key: Any,
    videos: Mapping[str, Footage],
    out: Path,
    work: Work,
    intact: Callable[[str], bool] = lambda name: True,
) -> tuple[dict[str, Record], list[str]]:
    """The record that `work` gives for each video, and the errors of those that gave none.

    Records are kept in `out`, and used again while `key` and the video's files stay the same,
    and what else `work` wrote for it is `intact`.
    """
    out.mkdir(parents=True, exist_ok=True)
    if not is_remote(out):
        tempfile.TemporaryFile(dir=out).close()  # Fail now, not after hours, if it is read-only.

    def identity(name: str) -> str:
        path, fps, people = videos[name]
        return digest(__version__, key, stamp(path), fps, people and people.as_lists())

    def note(name: str) -> Path:
        return out / ".finished" / digest(title, name)

    def recalled(name: str) -> Record | None:
        present = note(name).exists() and intact(name)
        stored = present and serialization.msgpack_restore(note(name).read_bytes())
        return stored["record"] if stored and stored["identity"] == identity(name) else None

    def seconds(name: str) -> float | InputError:
        path, fps, _ = videos[name]
        try:
            fps = fps or (model.config.chunks.fps if model.feature_width else None)
            return describe(path, fps, model.feature_width).duration_s
        except InputError as error:
            return error

    def do(names: Sequence[str]) -> list[Record | str]:
        outcomes: dict[str, Any] = dict(zip(names, in_threads(seconds, names, CORES), strict=True))
        good = {name: videos[name] for name in names if isinstance(outcomes[name], float)}
        identities = {name: identity(name) for name in good}
        with progress(title, sum(outcomes[name] for name in good), "s") as bar:
            for name, outcome in zip(good, work(good, bar.update) if good else [], strict=True):
                outcomes[name] = outcome
                if not isinstance(outcome, InputError):
                    stored = {"identity": identities[name], "record": outcome}
                    with atomically(note(name)) as draft:
                        draft.write_bytes(serialization.msgpack_serialize(stored))
        return [str(o) if isinstance(o, InputError) else o for o in outcomes.values()]

    outcomes: dict[str, Any] = hosts.once(lambda: {name: recalled(name) for name in videos})
    if wanted := [name for name in videos if outcomes[name] is None]:
        outcomes |= zip(wanted, hosts.shared(wanted, do), strict=True)
    if hosts.leading() and len(wanted) < len(videos):
        print(f"{len(videos) - len(wanted)} of {len(videos)} videos were finished already.")
    records = {name: outcomes[name] for name in videos if isinstance(outcomes[name], dict)}
    return records, [outcomes[name] for name in videos if name not in records]


def fail_for(errors: Sequence[str], total: int) -> None:
    if errors:
        raise InputError(f"{len(errors)} of {total} videos are left out. {' '.join(errors)}")
