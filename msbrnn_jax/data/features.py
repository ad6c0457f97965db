"""What the head trains on: each video's chunk features, cached, and records of them."""

import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Float

from msbrnn_jax.config import Config, Sampling
from msbrnn_jax.data.cache import cache_folder, entry
from msbrnn_jax.data.dataset import Video
from msbrnn_jax.data.records import Record, Records
from msbrnn_jax.data.windows import Batch, Windows, cut, memoised, records_within
from msbrnn_jax.devices import compute_dtype
from msbrnn_jax.errors import InputError
from msbrnn_jax.formats.files import atomically
from msbrnn_jax.models.weights import Variables
from msbrnn_jax.pipeline import Encoded, Encoder
from msbrnn_jax.progress import progress
from msbrnn_jax.segments import chunk_targets

WINDOWS_IN_RECORD = 8


def weights_digest(weights: Variables) -> str:
    hashed = hashlib.sha256()
    for path, array in jax.tree.leaves_with_path(weights):
        hashed.update(jax.tree_util.keystr(path).encode())
        hashed.update(np.ascontiguousarray(array).data)
    return hashed.hexdigest()[:32]


class Features:
    """The features that some weights give. Labels play no part in where they are kept."""

    def __init__(self, config: Config, weights: Variables) -> None:
        self._config, self._weights = config, weights
        model = config.model
        self._folder = entry(
            cache_folder(config.data.cache),
            "features",
            *(dataclasses.asdict(config.chunks), dataclasses.asdict(config.motion)),
            *(model.backbone, model.image_size, model.streams, weights_digest(weights)),
            np.dtype(compute_dtype(model.precision)).name,
        )

    def _path(self, video: Video) -> Path:
        return self._folder / f"{video.content}.npz"

    def extract(self, videos: Sequence[Video]) -> None:
        """Compute the features that the cache lacks."""
        missing = [video for video in videos if not self._path(video).exists()]
        if not missing:
            return
        encoder = Encoder(self._config, self._weights)
        with progress("features", sum(video.info.duration_s for video in missing), "s") as bar:
            outcomes = encoder.encode([video.path for video in missing], advance=bar.update)
            for video, outcome in zip(missing, outcomes, strict=True):
                if isinstance(outcome, InputError):
                    raise outcome
                with atomically(self._path(video)) as draft:
                    np.savez(draft, vectors=outcome.vectors, duration_s=outcome.duration_s)

    def of(self, video: Video) -> Encoded:
        with np.load(self._path(video), allow_pickle=False) as stored:
            return Encoded(stored["vectors"], float(stored["duration_s"]))

    def scaling(self, videos: Sequence[Video]) -> dict[str, Float[np.ndarray, " features"]]:
        """Each feature's mean and spread. With a fixed camera, much of a feature is constant."""
        count, sums, squares = 0, np.zeros(1), np.zeros(1)
        for video in videos:
            vectors = self.of(video).vectors.astype(float)
            count, sums, squares = (
                count + len(vectors),
                sums + vectors.sum(0),
                squares + (vectors**2).sum(0),
            )
        variance = np.maximum(squares / count - (sums / count) ** 2, 0)
        # The floor keeps a feature that hardly varied in training from exploding later.
        spread = np.sqrt(variance + 0.1 * variance.mean() + 1e-12)
        return {"mean": (sums / count).astype(np.float32), "spread": spread.astype(np.float32)}

    def windows(self, videos: Sequence[Video], classes: Sequence[str]) -> Windows:
        """Windows of labelled features, through records in the cache."""
        config, stride_s = self._config, Sampling.of(self._config).stride_s
        length = WINDOWS_IN_RECORD * config.temporal.window
        width = self.of(videos[0]).vectors.shape[1]

        def make() -> Iterator[Record]:
            for video in videos:
                vectors = self.of(video).vectors
                targets = chunk_targets(len(vectors), stride_s, video.labels, classes)
                for piece in np.array_split(np.arange(len(vectors)), -(-len(vectors) // length)):
                    yield {"inputs": vectors[piece], "targets": targets[piece]}

        contents = [(video.content, video.actions) for video in videos]
        folder = entry(self._folder, "records", length, classes, contents)
        records = Records(folder, {"inputs": ((None, width), np.float32)}, make)

        def read(number: int, first: int, count: int) -> Batch:
            return cut(records[number], first, count)

        fitting = records_within(records.chunks, 4 * width, config.data.memory_gb)
        kept = [records[number] for number in range(fitting)]
        return Windows(records.chunks, memoised(read, kept), config.temporal.window)
