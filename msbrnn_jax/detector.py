"""A saved model, applied to videos."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from flax.errors import FlaxError

from msbrnn_jax.errors import InputError
from msbrnn_jax.formats.model import SavedModel, load_model
from msbrnn_jax.pipeline import Encoder
from msbrnn_jax.scoring import Result, Scorer


class Detector:
    """Finds a model's actions in videos of any size, rate and length.

    >>> for segment in Detector.load("RUN").detect("shop.mp4").segments:  # doctest: +SKIP
    ...     print(segment.start, segment.end, segment.label)
    """

    def __init__(self, model: SavedModel, block: int | None = None) -> None:
        self.config, self.classes = model.config, model.classes
        self._encoder = Encoder(model.config, model.weights["streams"], block)
        self._scorer = Scorer(model.config, model.classes, model.weights["head"])

    @classmethod
    def load(cls, folder: str | Path, block: int | None = None) -> "Detector":
        """Open a run's folder or a model folder. `block` chunks go to the device at a time."""
        return cls(load_model(folder), block)

    def detect(self, video: str | Path) -> Result:
        path = Path(video).expanduser()
        (outcome,) = self.detect_each({path.stem: path})
        if isinstance(outcome, InputError):
            raise outcome
        return outcome

    def detect_each(
        self,
        videos: Mapping[str, str | Path],
        advance: Callable[[float], object] = lambda seconds: None,
    ) -> Iterator[Result | InputError]:
        """Yield the result for each named video, or the error that it gave.

        This is faster than `detect` in a loop, since the next video is read ahead. `advance` is
        called with the seconds of video done since its last call.
        """
        paths = [Path(path).expanduser() for path in videos.values()]
        outcomes = self._encoder.encode(paths, self._scorer.project, advance)
        try:
            for name, outcome in zip(videos, outcomes, strict=True):
                if isinstance(outcome, InputError):
                    yield outcome
                else:
                    yield self._scorer.from_projected(name, outcome)
        except FlaxError as error:
            cause = str(error).partition(" (https")[0]
            raise InputError(f"The model's weights do not fit its model.json: {cause}") from None
