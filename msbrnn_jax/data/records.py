"""Sharded TFDS records of consecutive chunks, built and read without TensorFlow."""

import contextlib
import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from msbrnn_jax.formats.files import atomically

Record = dict[str, Any]
Layout = Mapping[str, tuple[tuple[int | None, ...], type]]


class _Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Consecutive chunks of labelled video."""

    name = "msbrnn_chunks"
    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, folder: Path, layout: Layout, records: Iterable[Record]) -> None:
        self._layout, self._records = {"targets": ((None,), np.int32), **layout}, records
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


class Records:
    """Random access to records. Each has a class for each chunk, as `targets`."""

    def __init__(self, folder: Path, layout: Layout, make: Callable[[], Iterable[Record]]) -> None:
        """Open the records in `folder`, first building them if it does not exist."""
        if not folder.exists():
            tfds.disable_progress_bar()
            with atomically(folder) as draft, contextlib.redirect_stdout(io.StringIO()):
                builder = _Builder(draft.with_name("building"), layout, make())
                offline = tfds.download.DownloadConfig(try_download_gcs=False)
                builder.download_and_prepare(download_config=offline)
                Path(builder.data_dir).rename(draft)
        stored = tfds.builder_from_directory(folder)
        self.chunks: list[int] = stored.info.metadata["chunks"]
        self._source = stored.as_data_source("train")

    def __getitem__(self, number: int) -> Record:
        return self._source[number]
