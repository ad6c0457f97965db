"""The shipped configs on unlike tasks, with no flag but the paths: the table in docs/accuracy.md.

Unknown flags go to `msbrnn train`, so `--model.decoding=runs` shows what that part gives.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.accuracy import rare
from benchmarks.timing import header, process, row
from msbrnn_jax import read_labels
from msbrnn_jax.data.tables.table import write_table
from msbrnn_jax.evaluation.predictions import read_durations


class Task(NamedTuple):
    folder: str
    metrics: tuple[str, ...]
    configs: tuple[str, ...] = ("cpu",)
    feature_fps: float | None = None
    labels: str = "labels.csv"
    scoring: tuple[str, ...] = ()


TASKS = {
    "room": Task("room", ("f1@50", "frame_accuracy")),
    "golf": Task("golf", ("within_tolerance",), scoring=("--tolerance=0.05",)),
    "lips_few": Task("lips", ("midpoint_map",), labels="labels_few.csv"),
    "lips": Task("lips", ("midpoint_map", "map@0.5")),
    "inertial": Task(
        "inertial", ("mean_map",), ("features",), 50, scoring=("--iou", "0.3", "0.5", "0.7")
    ),
    "utkinect": Task("skeletons/utkinect", ("midpoint_map",), ("features", "skeleton"), 15),
    "rare": Task("rare", ("midpoint_map", "f1@50"), ("features",), rare.FPS),
}


def train(task: Task, data: Path, run: Path, flags: list[str]) -> float:
    """Finish a run, and return the minutes that this call took."""
    folder = data / task.folder
    inputs = [f"--data.videos={folder / 'videos'}"]
    if task.feature_fps:
        inputs = [f"--data.features={folder / 'features'}", f"--data.fps={task.feature_fps}"]
    configs = [f"--config={name}" for name in task.configs]
    places = f"--data.labels={folder / task.labels}", f"--workdir={run}"
    return process("msbrnn_jax.train", *configs, *inputs, *places, *flags).seconds / 60


def score(task: Task, data: Path, run: Path, split: str) -> list[float]:
    """The task's metrics, as `msbrnn evaluate` gives them for a finished run's tables."""
    tables = run / "predictions" / split
    # The run may have set its validation videos aside itself, so they are told by their tables.
    videos = read_durations(tables / "segments.csv")
    truth = [r[:4] for r in read_labels(data / task.folder / task.labels) if r.video in videos]
    with tempfile.TemporaryDirectory() as folder:
        write_table(path := Path(folder, "truth.csv"), ("video", "start", "end", "label"), truth)
        flags = [f"--{name}={tables / name}.csv" for name in ("detections", "segments")]
        command = [sys.executable, "-m", "msbrnn_jax", "evaluate", f"--truth={path}", "--json"]
        metrics = json.loads(subprocess.check_output([*command, *flags, *task.scoring]))
    return [metrics[name] for name in task.metrics]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path, help="the folder of real data sets")
    parser.add_argument("work", type=Path, help="keeps the runs; use another for other flags")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--split", choices=("validation", "test"), default="validation")
    options, flags = parser.parse_known_args()
    header(
        f"On the {options.split} split", "Task", "Metric", "Mean", "Each seed", "Longest run, min"
    )
    for name in options.tasks:
        task, minutes, scores = TASKS[name], [], []
        data = options.work if name == "rare" else options.data
        if name == "rare" and not (data / task.folder / task.labels).exists():
            rare.write_recordings(data / task.folder)
        for seed in options.seeds:
            run = options.work / f"{name}_{seed}"
            minutes.append(train(task, data, run, [f"--seed={seed}", *flags]))
            scores.append(score(task, data, run, options.split))
        for metric, values in zip(task.metrics, np.transpose(scores), strict=True):
            row(name, metric, values.mean(), ", ".join(f"{v:.1f}" for v in values), max(minutes))


if __name__ == "__main__":
    main()
