"""What a model found in one video."""

import dataclasses
import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float

from msbrnn_jax.segments import (
    Segment,
    Timeline,
    decode_clip,
    decode_detections,
    decode_independent,
    decode_segments,
)


@dataclass(frozen=True, eq=False)
class Result:
    """The last column of `scores` is background. `boxes` are shares of the frame."""

    video: str
    classes: Sequence[str]
    scores: Float[np.ndarray, "chunks columns"]
    stride_s: float
    duration_s: float
    outputs: str = "exclusive"
    boxes: Float[np.ndarray, "chunks 4"] | None = None

    @property
    def times(self) -> Float[np.ndarray, " chunks"]:
        """The time of each row of `scores`, in seconds."""
        return np.arange(len(self.scores)) * self.stride_s

    @cached_property
    def detections(self) -> list[Segment]:
        """Candidates, best first, down to very unlikely ones: for ranking and mAP."""
        decode = decode_clip if self.outputs == "clip" else decode_detections
        return decode(self.scores, self._timeline, self.classes)

    @cached_property
    def segments(self) -> list[Segment]:
        """What happened when, in order of time."""
        if self.outputs == "clip":
            return self.detections[:1]
        decode = decode_independent if self.outputs == "independent" else decode_segments
        return decode(self.scores, self._timeline, self.classes)

    @property
    def _timeline(self) -> Timeline:
        return Timeline(self.video, self.times, self.stride_s, 0.0, self.duration_s)

    def to_frame(self, what: str = "segments") -> Any:
        """A pandas DataFrame of the "segments", the "detections" or the "scores"."""
        import pandas

        if what == "scores":
            times = pandas.Index(self.times, name="time")
            return pandas.DataFrame(self.scores, times, [*self.classes, "background"])
        rows = self.detections if what == "detections" else self.segments
        if what not in ("segments", "detections"):
            raise ValueError(f"what is {what!r}, but must be segments, detections or scores.")
        return pandas.DataFrame([row[:5] for row in rows], columns=Segment._fields[:5])

    def __repr__(self) -> str:
        return (
            f"<Result for {self.video!r}: {len(self.segments)} segments in {self.duration_s:g} s>"
        )

    def _repr_svg_(self) -> str:
        """A timeline, in a notebook. Plots lie in a higher layer, and are slow to import."""
        return importlib.import_module("msbrnn_jax.report.timeline").timeline_svg(self)

    def as_record(self) -> dict[str, Any]:
        """Arrays and plain values, to store or to send to another host."""
        record = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return record | {"classes": list(self.classes)}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Result":
        return cls(**record)


def pooled(results: Sequence[Result]) -> tuple[list[Segment], list[Segment], dict[str, float]]:
    """The detections, segments and durations of several videos."""
    return (
        [found for result in results for found in result.detections],
        [found for result in results for found in result.segments],
        {result.video: result.duration_s for result in results},
    )
