"""Sharded TFDS records of consecutive chunks, built and read without TensorFlow."""

import bisect
import contextlib
import io
import itertools
import logging
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from msbrnn_jax.data.dataset import Video
from msbrnn_jax.errors import InputError
from msbrnn_jax.runtime import hosts
from msbrnn_jax.runtime.cache import cache_entry, file_digest
from msbrnn_jax.runtime.files import (
    atomically,
    checksum,
    is_complete,
    local_copy,
    remove,
    write_text,
)
from msbrnn_jax.runtime.progress import progress

log = logging.getLogger(__name__)

CHECKSUM_FOLDER = "checksum"  # Holds one file, named for the content of the shard.
SHARDS = 32  # Enough to share among hosts, and to lose little when interrupted.
SHORTEST_SHARD_S = 30

Record = dict[str, Any]
Layout = Mapping[str, tuple[tuple[int | None, ...], type]]


class _Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Consecutive chunks of labelled video."""

    name = "msbrnn_chunks"
    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, folder: Path, layout: Layout, records: Iterable[Record]) -> None:
        self._layout, self._records = layout, records
        super().__init__(data_dir=folder, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            name: tfds.features.Tensor(shape=shape, dtype=dtype, encoding="bytes")
            for name, (shape, dtype) in self._layout.items()
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            metadata=tfds.core.MetadataDict(chunks=[]),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator[tuple[int, Record]]]:
        return {"train": self._generate_examples()}

    def _generate_examples(self) -> Iterator[tuple[int, Record]]:
        for number, record in enumerate(self._records):
            self.info.metadata["chunks"].append(len(record["targets"]))
            yield number, record


def _build(folder: Path, layout: Layout, records: Iterable[Record]) -> None:
    tfds.disable_progress_bar()
    with atomically(folder, "keep") as draft, contextlib.redirect_stdout(io.StringIO()):
        builder = _Builder(draft.with_name("building"), layout, records)
        offline = tfds.download.DownloadConfig(try_download_gcs=False)
        builder.download_and_prepare(download_config=offline)
        Path(builder.data_dir).rename(draft)
        write_text(draft / CHECKSUM_FOLDER / checksum(draft), "")


def _is_damaged(cache: Path, folder: Path) -> bool:
    return (
        is_complete(folder) and not (folder / CHECKSUM_FOLDER / file_digest(cache, folder)).exists()
    )


def _shards(videos: Sequence[Video]) -> list[list[Video]]:
    """Consecutive videos, in a way that does not depend on the number of hosts."""
    least_s = max(SHORTEST_SHARD_S, sum(video.info.duration_s for video in videos) / SHARDS)
    shards: list[list[Video]] = []
    held_s = least_s
    for video in videos:
        if held_s >= least_s:
            shards.append([])
            held_s = 0
        shards[-1].append(video)
        held_s += video.info.duration_s
    return shards


def missing_indices(paths: Sequence[Path]) -> list[int]:
    """Which of some cache entries are yet to be made. All hosts get the same answer."""
    return hosts.run_on_leader(
        lambda: [number for number, path in enumerate(paths) if not is_complete(path)]
    )


def check_shared(paths: Sequence[Path]) -> None:
    """After hosts have shared some work, each must see all of it."""

    def check() -> None:
        if absent := [path for path in paths if not is_complete(path)]:
            raise InputError(f"{absent[0]} is missing: all hosts must share data.cache.")

    hosts.all_gather(check)


class Records:
    """Random access to the records of some videos, which are built if the cache lacks them.

    Args:
        cache: The cache's folder.
        kind: Its sub-folder, and the title of the progress bar.
        key: All that decides the records besides the videos and their labels, as JSON values.
        videos: The videos.
        layout: The shape and type of each array of a record. One is "targets", by chunk.
        make: Gives the records of some of the videos.

    Attributes:
        chunks: The length of each record.
    """

    def __init__(
        self,
        cache: Path,
        kind: str,
        key: Any,
        videos: Sequence[Video],
        layout: Layout,
        make: Callable[[Sequence[Video]], Iterable[Record]],
    ) -> None:
        shards = _shards(videos)
        contents = ([(video.content, video.spans) for video in shard] for shard in shards)
        folders = [cache_entry(cache, kind, key, content) for content in contents]

        def build(numbers: Sequence[int]) -> Iterator[None]:
            seconds = [sum(video.info.duration_s for video in shards[n]) for n in numbers]
            with progress(kind, sum(seconds), "s") as bar:
                for number, length_s in zip(numbers, seconds, strict=True):
                    _build(folders[number], layout, make(shards[number]))
                    bar.update(length_s)
                    yield None

        def drop_if_damaged(share: Sequence[Path]) -> Iterator[None]:
            for folder in share:
                if _is_damaged(cache, folder):
                    log.info("The cached %s in %s are damaged, and are made again.", kind, folder)
                    remove(folder)
                yield None

        hosts.map_across_hosts(folders, drop_if_damaged)
        if missing := missing_indices(folders):
            hosts.map_across_hosts(missing, build)
        check_shared(folders)
        copies = contextlib.ExitStack()
        weakref.finalize(self, copies.close)
        stored = [tfds.builder_from_directory(copies.enter_context(local_copy(f))) for f in folders]
        self.chunks: list[int] = [n for shard in stored for n in shard.info.metadata["chunks"]]
        self._sources = [shard.as_data_source("train") for shard in stored]
        self._firsts = list(itertools.accumulate(map(len, self._sources), initial=0))

    def targets(self) -> Iterator[np.ndarray]:
        """The targets of each record, in order."""
        return (self[number]["targets"] for number in range(len(self.chunks)))

    def __getitem__(self, number: int) -> Record:
        shard = bisect.bisect_right(self._firsts, number) - 1
        return self._sources[shard][number - self._firsts[shard]]


def targets_layout(classes: Sequence[str], outputs: str) -> Layout:
    """The shape and type of a record's targets."""
    return {
        "targets": ((None, len(classes) + 1) if outputs == "independent" else (None,), np.int32)
    }
