"""Measuring, and printing tables."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple


def in_turn(*jobs: Callable[[], object], repeats: int = 3) -> list[float]:
    """Each job's median seconds, after one warm-up. They alternate, to share any drift."""
    seconds = [[] for _ in jobs]
    for _ in range(repeats + 1):
        for job, times in zip(jobs, seconds, strict=True):
            start = time.perf_counter()
            job()
            times.append(time.perf_counter() - start)
    return [statistics.median(times[1:]) for times in seconds]


class Cost(NamedTuple):
    seconds: float
    peak_gb: float


def process(module: str, *arguments: object, **environment: str) -> Cost:
    """The wall time and peak resident memory of `python -m module`."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        child = subprocess.Popen(
            command, stdout=output, stderr=output, env=os.environ | environment
        )
        _, child.returncode, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        if child.returncode:
            output.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{output.read()}")
    return Cost(seconds, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024))


def header(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    print("|---" * len(columns) + "|")


def row(*cells: object) -> None:
    shown = (
        f"{c:.{0 if c >= 100 else 1 if c >= 10 else 2}f}" if isinstance(c, float) else c
        for c in cells
    )
    print("|", " | ".join(map(str, shown)), "|", flush=True)
