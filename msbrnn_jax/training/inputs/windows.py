"""Batches of windows of chunks, in an order that depends only on the seed and the step."""

import itertools
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import grain
import jax
import numpy as np
from jaxtyping import Int

from msbrnn_jax.data.video.gaps import Gap, in_gaps
from msbrnn_jax.runtime.devices import own_rows
from msbrnn_jax.runtime.threads import CORES
from msbrnn_jax.segments import IGNORED, PADDING

log = logging.getLogger(__name__)

Batch = dict[str, Any]
# Given a record's number, a first chunk and a count, returns their "inputs" and "targets".
Reader = Callable[[int, int, int], Batch]


def cut_window(whole: Batch, first: int, count: int) -> Batch:
    """Some chunks of a record. Past its end, inputs repeat and targets are `PADDING`."""

    def rows(array: np.ndarray) -> np.ndarray:
        taken = array[first : first + count]
        missing = [(0, count - len(taken))] + [(0, 0)] * (taken.ndim - 1)
        return taken if len(taken) == count else np.pad(taken, missing, "edge")

    targets = rows(whole["targets"]).copy()
    targets[len(whole["targets"]) - first :] = PADDING
    return {"inputs": jax.tree.map(rows, whole["inputs"]), "targets": targets}


def targets_at(
    targets: Int[np.ndarray, "chunks *columns"],
    numbers: Int[np.ndarray, " rows"],
    gaps: Sequence[Gap],
    stride_s: float,
) -> Int[np.ndarray, "rows *columns"]:
    """A video's targets at some of its chunks. Nothing is learned from those in its gaps."""
    taken = targets.take(numbers, 0, mode="clip")
    taken[in_gaps(numbers * stride_s, gaps)] = IGNORED
    return taken


def records_within(chunks: Sequence[int], chunk_bytes: int, memory_gb: float) -> int:
    """How many of the first records fit in a memory budget."""
    return int(np.searchsorted(np.cumsum(chunks) * chunk_bytes, memory_gb * 1e9, "right"))


def memoised(read: Reader, kept: Sequence[Batch]) -> Reader:
    """A reader that takes the first records from memory."""
    return lambda number, first, count: (
        cut_window(kept[number], first, count) if number < len(kept) else read(number, first, count)
    )


class Windows:
    """Training examples: windows of consecutive chunks, cut from records at random.

    Each record is divided into slots of about one window. An epoch takes one window from every
    slot, centred at a random place in it.

    Args:
        chunks: The length of each record.
        read: Gives a part of a record.
        window: Chunks in a window. It is shortened to the longest record.
    """

    def __init__(self, chunks: Sequence[int], read: Reader, window: int) -> None:
        self._chunks, self.read = chunks, read
        self.window = min(window, max(chunks))
        self.per_epoch = sum(chunks) / self.window
        self._slots = []  # A record's number, and the range of a window's centre in it.
        for number, length in enumerate(chunks):
            slots = math.ceil(length / self.window)
            edges = [slot * length // slots for slot in range(slots + 1)]
            self._slots += [(number, first, stop) for first, stop in itertools.pairwise(edges)]

    def repeat_rare(self, targets: Iterable[np.ndarray], classes: int, balance: float) -> None:
        """Draw more often from the slots that hold a rare class. An epoch keeps its length.

        Args:
            targets: Of each record, in order. They are not read if `balance` is 0.
            classes: The number of classes, without background.
            balance: Each class is to be in at least `balance / classes` of the present slots.
        """
        if not balance:
            return
        by_record = list(targets)
        holds = np.zeros((len(self._slots), classes), bool)
        for row, (number, first, stop) in zip(holds, self._slots, strict=True):
            part = by_record[number][first:stop]
            active = (
                part[:, :classes] == 1 if part.ndim == 2 else part[:, None] == np.arange(classes)
            )
            row[:] = active.any(0)
        wanted = balance / classes * len(holds)
        repeats = (holds * wanted / holds.sum(0).clip(1)).max(1).astype(int).clip(1)
        if repeats.max() > 1:
            log.info("Windows with rare classes are drawn up to %d times as often.", repeats.max())
        self._slots = [self._slots[at] for at in np.arange(len(holds)).repeat(repeats)]

    def _draw(self, slot: tuple[int, int, int], random: np.random.Generator) -> Batch:
        number, first, stop = slot
        start = int(random.integers(first, stop)) - self.window // 2
        return self.read(
            number, max(0, min(start, self._chunks[number] - self.window)), self.window
        )

    def batches(self, size: int, steps: range, seed: int) -> Iterator[Batch]:
        """This host's part of the batches of some steps, read ahead in threads."""
        slots = grain.MapDataset.source(self._slots).seed(seed).shuffle()
        windows = slots.repeat(steps.stop * size // len(self._slots) + 1).random_map(self._draw)
        threads = min(CORES, 32)
        reading = grain.ReadOptions(threads, prefetch_buffer_size=max(2 * size, threads))
        rows = own_rows(size)

        def example(number: int) -> Batch:
            batch, row = divmod(number, len(rows))
            return windows[steps[batch] * size + rows[row]]

        examples = grain.MapDataset.range(len(steps) * len(rows)).map(example)
        return iter(examples.to_iter_dataset(reading).batch(len(rows)))
