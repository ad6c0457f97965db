"""What the head trains on: each video's chunk features, cached, and records of them."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from msbrnn_jax import hosts
from msbrnn_jax.config import Config
from msbrnn_jax.data.cache import cache_folder, entry
from msbrnn_jax.data.dataset import Video
from msbrnn_jax.data.records import Record, Records, check_shared, lacking, targets_layout
from msbrnn_jax.data.windows import Batch, Windows, cut, memoised, records_within
from msbrnn_jax.devices import compute_dtype
from msbrnn_jax.errors import InputError, naming
from msbrnn_jax.formats.files import atomically
from msbrnn_jax.given import GivenFeatures
from msbrnn_jax.models.weights import Variables, weights_digest
from msbrnn_jax.pipeline import Encoded, Encoder
from msbrnn_jax.progress import progress
from msbrnn_jax.results import Result

WINDOWS_IN_RECORD = 8


def standardising(parts: Iterable[Float[np.ndarray, "rows features"]]) -> dict[str, np.ndarray]:
    """Each feature's mean and spread. With a fixed camera, much of a feature is constant."""
    count, sums, squares = 0, np.zeros(1), np.zeros(1)
    for rows in (part.astype(float) for part in parts):
        count, sums, squares = count + len(rows), sums + rows.sum(0), squares + (rows**2).sum(0)
    mean = sums / max(count, 1)
    variance = np.maximum(squares / max(count, 1) - mean**2, 0)
    # The floor keeps a feature that hardly varied in training from exploding later.
    spread = np.sqrt(variance + 0.1 * variance.mean() + 1e-12)
    return {"mean": mean.astype(np.float32), "spread": spread.astype(np.float32)}


class Features:
    """The vectors that an encoder gives, kept under a key. Labels play no part in it."""

    def __init__(self, config: Config, make_encoder: Callable[[], Any], *key: Any) -> None:
        self._config, self._make_encoder = config, make_encoder
        sections = dataclasses.asdict(config.chunks), dataclasses.asdict(config.motion)
        self._folder = entry(cache_folder(config.data.cache), "features", *sections, *key)

    @classmethod
    def of_streams(cls, config: Config, weights: Variables) -> "Features":
        model = config.model
        key = model.backbone, model.image_size, model.streams, weights_digest(weights)
        precision = np.dtype(compute_dtype(model.precision)).name
        return cls(config, lambda: Encoder(config, weights), *key, precision)

    def _path(self, video: Video) -> Path:
        return self._folder / f"{video.content}.npz"

    def extract(self, videos: Sequence[Video]) -> None:
        """Compute the features that the cache lacks. Hosts share the videos."""
        distinct = list({video.content: video for video in videos}.values())
        paths = [self._path(video) for video in distinct]
        if missing := [distinct[number] for number in lacking(paths)]:
            hosts.shared(missing, self._compute)
        check_shared(paths)

    def _compute(self, videos: Sequence[Video]) -> Iterator[None]:
        with progress("features", sum(video.info.duration_s for video in videos), "s") as bar:
            footage = [video.footage for video in videos]
            outcomes = self._make_encoder().encode(footage, advance=bar.update)
            for video, outcome in zip(videos, outcomes, strict=True):
                if isinstance(outcome, InputError):
                    raise outcome
                with atomically(self._path(video)) as draft:
                    np.savez(draft, **{k: v for k, v in outcome._asdict().items() if v is not None})
                yield None

    def of(self, video: Video) -> Encoded:
        with self._path(video).open("rb") as file, np.load(file, allow_pickle=False) as stored:
            return Encoded(stored["vectors"], float(stored["duration_s"]), stored.get("boxes"))

    def results(self, videos: Sequence[Video], scorer: Any) -> list[Result]:
        """What a scorer finds in each video. Hosts share the work, and all get every result."""

        def score(share: Sequence[Video]) -> Iterator[dict[str, Any]]:
            for video in share:
                encoded = self.of(video)
                with naming(video.path):
                    yield scorer.result(video.name, scorer.reduced(encoded)).as_record()

        return list(map(Result.from_record, hosts.shared(videos, score)))

    def windows(self, videos: Sequence[Video], classes: Sequence[str]) -> Windows:
        """Windows of labelled features, through records in the cache."""
        config, outputs = self._config, self._config.model.outputs
        length = WINDOWS_IN_RECORD * config.temporal.window
        width = self.of(videos[0]).vectors.shape[1]

        def make(shard: Sequence[Video]) -> Iterator[Record]:
            for video in shard:
                vectors = self.of(video).vectors
                targets = video.targets(len(vectors), config, classes)
                for piece in np.array_split(np.arange(len(vectors)), -(-len(vectors) // length)):
                    yield {"inputs": vectors[piece], "targets": targets[piece]}

        layout = {"inputs": ((None, width), np.float32), **targets_layout(classes, outputs)}
        records = Records(self._folder, "records", (length, classes, outputs), videos, layout, make)

        def read(number: int, first: int, count: int) -> Batch:
            return cut(records[number], first, count)

        fitting = records_within(records.chunks, 4 * width, config.data.memory_gb)
        kept = [records[number] for number in range(fitting)]
        return Windows(records.chunks, memoised(read, kept), config.temporal.window)


class UserFeatures(Features):
    """Features that are files already, and so need no copy in the cache."""

    def __init__(self, config: Config, width: int) -> None:
        self._given = GivenFeatures(config, width)
        super().__init__(config, lambda: self._given, width, dataclasses.asdict(config.points))

    def extract(self, videos: Sequence[Video]) -> None:
        hosts.shared(videos, lambda share: [len(self.of(video).vectors) for video in share])

    def of(self, video: Video) -> Encoded:
        return self._given.read(video.footage)
