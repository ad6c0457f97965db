"""What the head trains on: each video's chunk features, cached, and records of them."""

import json
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from msbrnn_jax.config import Sampling
from msbrnn_jax.data.dataset import Video
from msbrnn_jax.data.video.gaps import Gap, warn_of_gaps
from msbrnn_jax.detection.encoded import Encoded, Encoder, Scorer, with_gaps
from msbrnn_jax.detection.feature_input import PrecomputedFeatures
from msbrnn_jax.detection.result import Result
from msbrnn_jax.errors import InputError, errors_about
from msbrnn_jax.models.fingerprints import features_key
from msbrnn_jax.models.saved import SavedModel
from msbrnn_jax.runtime import hosts
from msbrnn_jax.runtime.cache import cache_entry, cache_folder
from msbrnn_jax.runtime.files import atomically
from msbrnn_jax.runtime.progress import progress
from msbrnn_jax.training.inputs.records import (
    Record,
    Records,
    check_shared,
    missing_indices,
    targets_layout,
)
from msbrnn_jax.training.inputs.windows import (
    Batch,
    Windows,
    cut_window,
    memoised,
    records_within,
    targets_at,
)

log = logging.getLogger(__name__)

WINDOWS_IN_RECORD = 8


def feature_statistics(
    parts: Iterable[Float[np.ndarray, "rows features"]],
) -> dict[str, np.ndarray]:
    """Each feature's "mean" and "std" over all rows of some arrays, to standardise it with."""
    count, sums, squares = 0, np.zeros(1), np.zeros(1)
    for part in parts:
        rows = part.astype(float)
        count += len(rows)
        sums = sums + rows.sum(0)
        squares = squares + (rows**2).sum(0)
    mean = sums / max(count, 1)
    variance = np.maximum(squares / max(count, 1) - mean**2, 0)
    # The floor keeps a feature that hardly varied in training from exploding later.
    std = np.sqrt(variance + 0.1 * variance.mean() + 1e-12)
    return {"mean": mean.astype(np.float32), "std": std.astype(np.float32)}


class Features:
    """The vectors that a model's encoder gives for videos, through the cache.

    Args:
        model: It needs no weights but its streams'. Labels play no part in the cache's key.
        make_encoder: Called only if the cache lacks some features.
    """

    def __init__(self, model: SavedModel, make_encoder: Callable[[], Encoder]) -> None:
        self._config, self._make_encoder = model.config, make_encoder
        cache = cache_folder(model.config.data.cache)
        self._folder = cache_entry(cache, "features", features_key(model))

    def _path(self, video: Video) -> Path:
        return self._folder / f"{video.content}.npz"

    def extract(self, videos: Sequence[Video]) -> None:
        """Compute the features that the cache lacks. Hosts share the videos."""
        distinct = list({video.content: video for video in videos}.values())
        paths = [self._path(video) for video in distinct]
        if missing := [distinct[number] for number in missing_indices(paths)]:
            hosts.map_across_hosts(missing, self._compute)
        check_shared(paths)
        for video, gaps in zip(videos, hosts.map_across_hosts(videos, self._gaps), strict=True):
            warn_of_gaps(video.path, gaps)

    def _compute(self, videos: Sequence[Video]) -> Iterator[None]:
        with progress("features", sum(video.info.duration_s for video in videos), "s") as bar:
            footage = [video.footage for video in videos]
            outcomes = self._make_encoder().encode(footage, bar.update)
            for video, outcome in zip(videos, outcomes, strict=True):
                if isinstance(outcome, InputError):
                    raise outcome
                arrays: dict[str, Any] = outcome._asdict() | {"gaps": json.dumps(outcome.gaps)}
                with atomically(self._path(video)) as draft:
                    np.savez(draft, **{k: v for k, v in arrays.items() if v is not None})
                yield None

    def _read(self, video: Video, *names: str) -> list[np.ndarray]:
        """Some arrays of a video's entry, which is made again if it is damaged."""

        def read() -> list[np.ndarray]:
            with self._path(video).open("rb") as file, np.load(file, allow_pickle=False) as stored:
                return [stored.get(name) if name == "boxes" else stored[name] for name in names]

        try:
            return read()
        except Exception:  # Archives have checksums, but damage raises errors of many kinds.
            log.info("The cached features of %s are damaged, and are computed again.", video.name)
            list(self._compute([video]))
            return read()

    def _gaps(self, videos: Sequence[Video]) -> list[list]:
        return [json.loads(self._read(video, "gaps")[0].item()) for video in videos]

    def of(self, video: Video) -> Encoded:
        """One video's features, which have been extracted."""
        vectors, duration_s, boxes, gaps = self._read(video, *Encoded._fields)
        return Encoded(
            vectors, float(duration_s), boxes, [Gap(*g) for g in json.loads(gaps.item())]
        )

    def targets(self, video: Video, encoded: Encoded, classes: Sequence[str]) -> np.ndarray:
        """What each row of a video's features should be classified as."""
        stride_s = Sampling.of(self._config).stride_s
        numbers = encoded.numbers(stride_s)
        every = video.targets(int(numbers[-1]) + 1, self._config, classes)
        return targets_at(every, numbers, encoded.gaps, stride_s)

    def results(self, videos: Sequence[Video], scorer: Scorer) -> list[Result]:
        """What a scorer finds in each video. Hosts share the work, and all get every result."""

        def score(share: Sequence[Video]) -> Iterator[dict[str, Any]]:
            for video in share:
                encoded = self.of(video)
                with errors_about(video.path):
                    result = scorer.result(video.name, scorer.prepare(encoded))
                yield with_gaps(result, encoded.gaps).as_record()

        return list(map(Result.from_record, hosts.map_across_hosts(videos, score)))

    def windows(self, videos: Sequence[Video], classes: Sequence[str]) -> Windows:
        """Windows of labelled features, through records in the cache."""
        config, outputs = self._config, self._config.model.outputs
        length = WINDOWS_IN_RECORD * config.temporal.window
        width = self.of(videos[0]).vectors.shape[1]

        def make(shard: Sequence[Video]) -> Iterator[Record]:
            for video in shard:
                encoded = self.of(video)
                vectors, targets = encoded.vectors, self.targets(video, encoded, classes)
                for piece in np.array_split(
                    np.arange(len(vectors)), math.ceil(len(vectors) / length)
                ):
                    yield {"inputs": vectors[piece], "targets": targets[piece]}

        layout = {"inputs": ((None, width), np.float32), **targets_layout(classes, outputs)}
        records = Records(self._folder, "records", (length, classes, outputs), videos, layout, make)

        def read(number: int, first: int, count: int) -> Batch:
            return cut_window(records[number], first, count)

        fitting = records_within(records.chunks, 4 * width, config.data.memory_gb)
        kept = [records[number] for number in range(fitting)]
        windows = Windows(records.chunks, memoised(read, kept), config.temporal.window)
        windows.repeat_rare(records.targets(), len(classes), config.temporal.balance)
        return windows


class UserFeatures(Features):
    """Features that are files already, and so need no copy in the cache."""

    def __init__(self, model: SavedModel) -> None:
        assert model.feature_width
        self._reader = PrecomputedFeatures(model.config, model.feature_width)
        super().__init__(model, lambda: self._reader)

    def extract(self, videos: Sequence[Video]) -> None:
        hosts.map_across_hosts(
            videos, lambda share: [len(self.of(video).vectors) for video in share]
        )

    def of(self, video: Video) -> Encoded:
        return self._reader.read(video.footage)
