import dataclasses
import json
import shutil
import signal
import subprocess
import sys
import time
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import TINY, fails, initialised, normal, small_head, train_flags

from msbrnn_jax import Detector
from msbrnn_jax.cli import main
from msbrnn_jax.config import AugmentConfig, TrainConfig
from msbrnn_jax.errors import DivergedError, InputError, Terminated
from msbrnn_jax.models import MSBRNN
from msbrnn_jax.models.saved import load_model
from msbrnn_jax.runtime.devices import AXIS, Replicas, check_batch
from msbrnn_jax.training.augment import augment_views
from msbrnn_jax.training.checkpoints import Checkpoints
from msbrnn_jax.training.inputs.windows import Windows
from msbrnn_jax.training.jobs import Job
from msbrnn_jax.training.loop import fit
from msbrnn_jax.training.losses import cross_entropy
from msbrnn_jax.training.step import Objective, State, Trainer, update
from msbrnn_jax.training.validation import Validator


def updated(objective, start, batch, devices=1, parts=1):
    """The variables after one step of plain SGD, which shows the gradient."""
    replicas, optimiser = Replicas(devices), optax.sgd(1.0)
    assert len(replicas.devices) == devices
    step = replicas.map(partial(update, objective, optimiser, 0, parts=parts))
    state = replicas.copy(State(start, optimiser.init(start["params"])))
    return replicas.first(step(state, *replicas.split((batch, np.arange(8)))))[0].variables


def assert_same_update(start, found, expected):
    for before, ours, theirs in zip(*map(jax.tree.leaves, (start, found, expected)), strict=True):
        assert (theirs != before).any()
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * abs(theirs - before).max() + 2e-7)


def unevenly_padded_targets():
    classes = np.random.default_rng(0).integers(0, 3, (8, 3))
    return np.where(np.arange(3) <= np.arange(8)[:, None] // 3, classes, -1)


@pytest.mark.skipif(jax.device_count() < 4, reason="needs four devices")
@pytest.mark.integration
def test_one_device_and_four_give_the_same_update():
    """With batch norm, dropout, augmentation and uneven padding."""
    views = {"box_rgb": np.random.default_rng(0).uniform(0, 255, (8, 3, 32, 32, 3)).astype("f")}
    changes = AugmentConfig(flip=True, zoom=0.2, rotate=20, stretch=0.2, mix=0.5)
    sizes = {"image_size": 32, "projection": 8, "hidden": 4}
    model = MSBRNN(3, streams=("box_rgb",), dropout_rate=0.3, axis_name=AXIS, **sizes)
    objective = Objective(model, augment=partial(augment_views, settings=changes))
    start = initialised(model, np.zeros((1, 1, 8, 8, 3), np.uint8))
    batch = {"inputs": views, "targets": unevenly_padded_targets()}
    assert_same_update(start, *(updated(objective, start, batch, devices) for devices in (4, 1)))


def test_accumulating_gives_the_same_update():
    head = small_head(3, dropout_rate=0.3)
    batch = {"inputs": np.array(normal(8, 3, 5)), "targets": unevenly_padded_targets()}
    start = initialised(head, batch["inputs"])
    assert_same_update(start, *(updated(Objective(head), start, batch, parts=n) for n in (4, 1)))


def test_the_smoothing_loss_is_truncated():
    logits = jnp.log(jnp.array([[0.5, 0.5], [0.2, 0.8], [1e-6, 1 - 1e-6]]))[None, None]
    extra = [cross_entropy(logits, jnp.ones((1, 3), int), weight) for weight in (0.0, 2.0)]
    expected = [0, np.log(0.4) ** 2 + np.log(1.6) ** 2, 16 + np.log(1 / 0.8) ** 2]
    np.testing.assert_allclose(np.subtract(*extra[::-1])[0], expected, rtol=1e-4)


def head_job(read, steps, **options):
    head, schedule = small_head(2), TrainConfig(steps=steps, batch=4, checkpoint_s=0)
    start = initialised(head, jnp.ones((1, 1, 3)))
    return Job("head", Objective(head), start, Windows([2] * 40, read, 2), schedule, 0, **options)


def test_a_non_finite_loss_stops_and_keeps_the_last_good_checkpoint(tmp_path):
    def read(number, first, count):
        return {
            "inputs": np.full((2, 3), np.nan if number == 7 else 1, "f"),
            "targets": np.ones(2, int),
        }

    job = head_job(read, 20)
    bad = next(
        n
        for n, b in enumerate(job.windows.batches(4, range(20), 0), 1)
        if np.isnan(b["inputs"]).any()
    )
    checkpoints = Checkpoints(tmp_path / "checkpoints")
    with pytest.raises(
        DivergedError, match=f"by step {bad}. The checkpoint of step {bad - 1} is kept"
    ):
        fit(job, checkpoints, tmp_path / "logs")
    kept = checkpoints.restore((Trainer(job.objective, job.schedule, 20, 0).start(job.start), None))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(kept))


@pytest.mark.parametrize(("standard_error", "kept"), [(0, 2), (1.5, 3), (2, 4)])
def test_the_last_weights_that_are_level_with_the_best_are_kept(tmp_path, standard_error, kept):
    seen = []

    def validate(variables):
        seen.append(variables)
        return -abs(len(seen) - 3)

    example = {"inputs": np.ones((2, 3), "f"), "targets": np.ones(2, int)}
    job = head_job(lambda *_: example, 5, validator=Validator("map", validate, standard_error))
    result = fit(job, Checkpoints(tmp_path / "c"), tmp_path)
    assert len(seen) == 5
    jax.tree.map(np.testing.assert_array_equal, result, seen[kept])


@pytest.mark.parametrize("starts_trained", [False, True])
def test_the_start_is_the_result_only_if_it_was_trained(tmp_path, starts_trained):
    example, scores = {"inputs": np.ones((2, 3), "f"), "targets": np.ones(2, int)}, [0, 0, 0, 100]
    job = head_job(lambda *_: example, 3, validator=Validator("map", lambda _: scores.pop(), 200))
    job = dataclasses.replace(job, starts_trained=starts_trained)
    result = fit(job, Checkpoints(tmp_path / "c"), tmp_path)
    assert jax.tree.all(jax.tree.map(np.array_equal, result, job.start)) == starts_trained


def test_a_stage_that_was_stopped_at_its_last_step_resumes(tmp_path, monkeypatch):
    example = {"inputs": np.ones((2, 3), "f"), "targets": np.ones(2, int)}
    job, checkpoints = head_job(lambda *_: example, 1), Checkpoints(tmp_path / "c")
    expected = fit(job, Checkpoints(tmp_path / "other"), tmp_path)
    asked = SimpleNamespace(is_set=lambda: True)
    with monkeypatch.context() as patch, pytest.raises(Terminated):
        patch.setattr("msbrnn_jax.training.loop.termination_deferred", lambda: nullcontext(asked))
        fit(job, checkpoints, tmp_path)
    assert checkpoints.latest_step() == 1
    jax.tree.map(np.testing.assert_array_equal, fit(job, checkpoints, tmp_path), expected)


def test_batches_are_checked_against_the_hosts(monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 3)
    check_batch("temporal", TrainConfig(batch=12, accumulate=2))
    with pytest.raises(InputError, match=r"temporal\.batch is 16, which 3 hosts"):
        check_batch("temporal", TrainConfig(batch=16))


def test_a_run_learns_and_leaves_its_results(run):
    metrics = json.loads((run / "metrics.json").read_text())
    assert list(metrics) == ["train", "validation", "test"]
    assert metrics["train"]["midpoint_map"] > 80
    assert metrics["test"]["midpoint_map"] > 60
    assert list((run / "logs" / "streams").glob("events.out.tfevents.*"))
    assert (run / "timeline.png").read_bytes().startswith(b"\x89PNG")
    files = (path for path in (run / "model").rglob("*") if path.is_file())
    assert not any(bytes(run.parent) in path.read_bytes() for path in files)


@pytest.mark.integration
def test_a_run_killed_and_resumed_ends_with_the_same_weights(run, shop, tmp_path):
    often = {
        "streams.checkpoint_s": 0.5,
        "temporal.checkpoint_s": 0,
        "data.cache": tmp_path / "cache",
        "data.memory_gb": 0.003,  # Not all views fit, which must change nothing either.
    }
    command = [
        sys.executable,
        "-m",
        "msbrnn_jax.train",
        *train_flags(shop, tmp_path / "run", often)[1:],
    ]
    for stage in ("streams", "temporal"):
        checkpoints = Checkpoints(tmp_path / "run" / "stages" / stage / "checkpoints")
        with subprocess.Popen(command) as process:
            while checkpoints.latest_step() < 5 and process.poll() is None:
                time.sleep(0.01)
            process.kill()
        assert process.returncode == -signal.SIGKILL
        assert checkpoints.latest_step() >= 5
    subprocess.run(command, check=True)
    weights = (load_model(folder).weights for folder in (tmp_path / "run", run))
    jax.tree.map(np.testing.assert_array_equal, *weights)


def test_a_finished_run_is_left_alone_even_if_its_data_has_moved(run, shop, tmp_path):
    before = {path: path.stat().st_mtime_ns for path in run.rglob("*.json")}
    assert main(train_flags(shutil.copytree(shop, tmp_path / "moved"), run)) == 0
    assert {path: path.stat().st_mtime_ns for path in run.rglob("*.json")} == before


def test_other_settings_or_data_never_overwrite_a_run(run, shop, tmp_path, capsys):
    line = fails(capsys, *train_flags(shop, run, {"model.hidden": 8, "seed": 1}))
    assert "model.hidden (16 there, 8 now)" in line and "seed" in line
    data = shutil.copytree(shop, tmp_path / "data")
    with (data / "videos" / "synthetic_00.mp4").open("ab") as video:
        video.write(b"\0\0\0\x08free")
    assert "content of data.videos" in fails(capsys, *train_flags(data, run))
    with (data / "labels.csv").open("a") as labels:
        labels.write("synthetic_00,0,0.5,Wave,train\n")
    assert "content of data.labels" in fails(capsys, *train_flags(data, run))
    (tmp_path / "mine" / "model").mkdir(parents=True)
    assert "is not a run" in fails(capsys, *train_flags(shop, tmp_path / "mine"))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("absent,0,1,Wave,train", "names videos that are not in"),
        ("synthetic_00,1,900,Wave,train", "past the end of synthetic_00.mp4"),
        ("broken,0,1,Wave,train", "broken.mp4 cannot be read"),
        ("synthetic_00.mp4,0,1,Wave,test", "in two splits"),
    ],
)
def test_bad_data_stops_before_any_work(shop, tmp_path, capsys, row, message):
    data = shutil.copytree(shop, tmp_path / "data")
    (data / "videos" / "broken.mp4").write_text("no")
    with (data / "labels.csv").open("a") as labels:
        labels.write(row)
    assert message in fails(capsys, *train_flags(data, tmp_path / "run"))
    assert not (tmp_path / "run").exists()


@pytest.mark.integration
def test_frozen_features_outlive_an_edit_of_the_labels(shop, tmp_path, capsys):
    data, cache = shutil.copytree(shop, tmp_path / "data"), tmp_path / "cache"
    frozen = {"streams.mode": "frozen", "model.backbone": "resnet18", "model.weights": "random"}
    frozen |= {"data.cache": cache, "model.streams": "[box_rgb,frame_rgb]"}
    frozen |= {key: None for key in TINY if key.startswith(("streams.", "chunks.span"))}
    assert main(train_flags(data, tmp_path / "first", frozen)) == 0
    features = {path: path.stat().st_mtime_ns for path in cache.rglob("*.npz")}
    with (data / "labels.csv").open("a") as labels:
        labels.write("synthetic_04,0,0.5,Wave,test\n")
    assert main(train_flags(data, tmp_path / "second", frozen)) == 0
    assert "No train example of: Wave" in capsys.readouterr().err
    assert {path: path.stat().st_mtime_ns for path in cache.rglob("*.npz")} == features
    assert len(features) == 5
    assert Detector.load(tmp_path / "second").classes[-1] == "Wave"
    assert "NaN" not in (tmp_path / "second" / "metrics.json").read_text()
    assert main(train_flags(data, tmp_path / "third", frozen | {"seed": 1})) == 0
    assert len(list(cache.rglob("*.npz"))) == 10
