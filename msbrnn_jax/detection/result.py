"""What a model found in one video."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, Int

from msbrnn_jax.decoding.fitted import Decoder
from msbrnn_jax.decoding.plain import (
    decode_clip,
    decode_detections,
    decode_segments,
    suppress,
)
from msbrnn_jax.decoding.timeline import Timeline
from msbrnn_jax.segments import CONFIDENT, Segment

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, eq=False)
class Result:
    """What a model found in one video: its scores for each chunk, and the actions they decode to.

    Use `segments` for what happened when, `detections` for ranked candidates, and `to_frame` for a
    pandas table. In a notebook, a result is displayed as a timeline. All times are in seconds.

    Attributes:
        video: The video's name.
        classes: The class names, in the order of the columns of `scores`.
        scores: Shape (chunks, classes + 1), from 0 to 1. The last column is background. `times`
            has the time of each row.
        stride_s: The time from one chunk to the next.
        duration_s: The video's length.
        outputs: How scores are decoded: "exclusive" (one class at a time), "independent" (classes
            may overlap) or "clip" (one label for the whole video).
        boxes: Shape (chunks, 4): the left, top, width and height of the actor's box, as fractions
            of the frame. None if there are no boxes.
        candidates: Only from the actom model: a row for each detection, best first, with its
            class index, score, start, actom times and end.
        actors: Only from the key actor model. Shape (chunks, 2): the key actor's id, or -1 if
            nobody is there, and the attention on that person.
        gaps: The start, end and cause of each stretch that is damaged or has no pictures. Nothing
            is detected there, and its rows of `scores` are all background. Most of a long gap has
            no rows at all.
        numbers: The chunk index of each row of `scores`, if there are gaps. Otherwise None, and
            row i is chunk i.
        decoder: What the model has learned of decoding. Without it, runs of chunks are taken as
            they are.
    """

    video: str
    classes: Sequence[str]
    scores: Float[np.ndarray, "chunks columns"]
    stride_s: float
    duration_s: float
    outputs: str = "exclusive"
    boxes: Float[np.ndarray, "chunks 4"] | None = None
    candidates: Float[np.ndarray, "found _"] | None = None
    actors: Float[np.ndarray, "chunks 2"] | None = None
    gaps: Sequence[tuple[float, float, str]] = ()
    numbers: Int[np.ndarray, " chunks"] | None = None
    decoder: Decoder | None = None

    @cached_property
    def times(self) -> Float[np.ndarray, " chunks"]:
        """The time of each row of `scores`, in seconds."""
        numbers = np.arange(len(self.scores)) if self.numbers is None else self.numbers
        return numbers * self.stride_s

    def chunk_at(self, seconds: float) -> int:
        """The index of the row of `scores` whose chunk covers a time, or else the next or last."""
        row = int(self.times.searchsorted(seconds - self.stride_s / 2))
        return min(row, len(self.scores) - 1)

    @cached_property
    def detections(self) -> list[Segment]:
        """Candidate actions, best first, down to very unlikely ones: for ranking and mAP."""
        if self.candidates is not None:
            return [
                Segment(self.video, start, end, self.classes[int(class_index)], score)
                for class_index, score, start, *_actoms, end in self.candidates.tolist()
            ]
        if self.outputs == "clip":
            visible = self.scores[self.scores[:, -1] < 1]  # A clip is background only in its gaps.
            return decode_clip(
                visible if len(visible) else self.scores, self._timeline, self.classes
            )
        if self.decoder:
            return self.decoder.detections(self.scores, self._timeline, self.classes)
        detections = decode_detections(self.scores, self._timeline, self.classes)
        return [row for row in detections if row.score > 0] if self.gaps else detections

    @cached_property
    def segments(self) -> list[Segment]:
        """The actions that the model predicts, in order of time: what happened when."""
        if self.candidates is not None:
            return [self.detections[number] for number in self._accepted]
        if self.outputs == "clip":
            return self.detections[:1]
        if self.outputs != "independent":
            decode = self.decoder.segments if self.decoder else decode_segments
            return decode(self.scores, self._timeline, self.classes)
        segments = []
        for number, name in enumerate(self.classes):
            decode = self.decoder.of_class(number).segments if self.decoder else decode_segments
            score = self.scores[:, number]
            segments += decode(np.stack([score, 1 - score], 1), self._timeline, [name])
        return sorted(segments)

    @property
    def actoms(self) -> list[list[float]]:
        """The actom times of each of `segments`, in seconds. Empty except for the actom model."""
        return [] if self.candidates is None else self.candidates[self._accepted, 3:-1].tolist()

    @cached_property
    def _accepted(self) -> list[int]:
        """Indices of the confident candidates that survive suppression, in order of time."""
        assert self.candidates is not None
        scores, spans = self.candidates[:, 1], self.candidates[:, [2, -1]]
        confident = scores > CONFIDENT  # These come first, so indices among them hold for all.
        max_overlap = 1 if self.outputs == "independent" else 0.5
        kept = suppress(spans[confident], scores[confident], max_overlap)
        starts = spans[confident, 0]
        return sorted(kept, key=lambda number: starts[number])

    @property
    def _timeline(self) -> Timeline:
        return Timeline(self.video, self.times, self.stride_s, 0.0, self.duration_s)

    def to_frame(self, what: str = "segments") -> "pandas.DataFrame":
        """Convert to a pandas DataFrame. pandas must be installed.

        Args:
            what: "segments" or "detections", for the columns video, start, end, label and score.
                Or "scores", for a column for each class and for background, indexed by time.
        """
        import pandas

        if what == "scores":
            times = pandas.Index(self.times, name="time")
            return pandas.DataFrame(self.scores, times, [*self.classes, "background"])
        rows = self.detections if what == "detections" else self.segments
        if what not in ("segments", "detections"):
            raise ValueError(f"what is {what!r}, but must be segments, detections or scores.")
        columns = ["video", "start", "end", "label", "score"]
        return pandas.DataFrame(list(map(attrgetter(*columns), rows)), columns=columns)

    def __repr__(self) -> str:
        return (
            f"<Result for {self.video!r}: {len(self.segments)} segments in {self.duration_s:g} s>"
        )

    def _repr_svg_(self) -> str:
        """A timeline, in a notebook."""
        # Matplotlib is slow to import.
        from msbrnn_jax.detection.plot_style import as_svg
        from msbrnn_jax.detection.timeline import Panel, draw_panels

        panel = Panel(self.video, self.duration_s, self.gaps, {"predicted": self.segments})
        return as_svg(draw_panels([panel], self.classes, points=set()))

    def as_record(self) -> dict[str, Any]:
        """The fields as a dict of arrays and plain values, to store or to send to another host."""
        record = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        record["decoder"] = self.decoder and self.decoder._asdict()
        return record | {"classes": list(self.classes), "gaps": list(map(list, self.gaps))}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Result":
        """Rebuild a result from the dict that `as_record` gave."""
        fields: dict[str, Any] = record | {"gaps": list(map(tuple, record["gaps"]))}
        if record.get("decoder"):
            fields["decoder"] = Decoder(**record["decoder"])
        return cls(**fields)


def pool_results(
    results: Sequence[Result],
) -> tuple[list[Segment], list[Segment], dict[str, float]]:
    """Gather all detections, all segments, and each video's duration in seconds by its name."""
    return (
        [detection for result in results for detection in result.detections],
        [segment for result in results for segment in result.segments],
        {result.video: result.duration_s for result in results},
    )


def gaps_of(results: Sequence[Result]) -> dict[str, list[tuple[float, float]]]:
    """The start and end of each video's gaps, as the metrics take them."""
    return {result.video: [(start, end) for start, end, _ in result.gaps] for result in results}
