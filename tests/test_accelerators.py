"""The GPU and TPU path, without either: lowered for both, and run on the CPU."""

import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from support import initialised, metrics_of, small_head, succeeds, train_flags

import msbrnn_jax
from msbrnn_jax import Detector, parse_config
from msbrnn_jax.config import Sampling, replace_settings
from msbrnn_jax.detection.encoder import VideoEncoder
from msbrnn_jax.models.from_config import build_model
from msbrnn_jax.models.saved import load_model
from msbrnn_jax.motion.tracker import start_tracking
from msbrnn_jax.runtime.devices import AXIS, compute_dtype
from msbrnn_jax.training.augment import augment_views
from msbrnn_jax.training.inputs.clips import clip_views
from msbrnn_jax.training.step import Objective, Trainer

SIZES = ["--chunks.fps=15", "--chunks.stride=6", "--chunks.width=352", "--model.outputs=exclusive"]


@pytest.fixture(scope="module")
def on_the_cpu(run, shop):
    video = shop / "videos" / "synthetic_04.mp4"
    return video, Detector.load(run).detect(video)


@pytest.fixture(scope="module", autouse=True)
def as_on_an_accelerator(on_the_cpu):
    jax.clear_caches()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: "gpu")
        yield
    jax.clear_caches()


def shaped(dtype, *shape):
    return jax.ShapeDtypeStruct(shape, dtype)


def cnn_shapes(model):
    return jax.eval_shape(
        model.make_cnn().init, jax.random.key(0), model.view_maker().blank_views()
    )


def check_lowering(function, *arguments):
    program = jax.export.export(jax.jit(function), platforms=["cuda", "tpu"])(
        *arguments
    ).mlir_module()
    convolutions = [line for line in program.splitlines() if "stablehlo.convolution" in line]
    assert convolutions and all("xf32>" not in line and "xbf16>" in line for line in convolutions)
    assert not any(word in program for word in ("callback", "infeed", "outfeed", "stablehlo.send"))
    return program


@pytest.mark.parametrize("name", ["gpu", "merl_shopping"])
def test_detection_lowers_to_bfloat16_with_no_trip_to_the_host(name):
    config = parse_config([f"--config={name}", *SIZES])
    encoder = VideoEncoder(config, {})

    def detect(variables, luma, colour):
        motion = encoder.motion(luma)
        _, boxes = encoder.track(start_tracking(), motion)
        return encoder.features(variables, colour, motion.trajectories, boxes)

    luma = shaped("uint8", encoder.sampling.frames_for(encoder.block), 256, 352)
    colour = shaped("uint8", encoder.block, 256, 352, 3)
    check_lowering(detect, cnn_shapes(build_model(config)), luma, colour)


@pytest.mark.integration
def test_detection_through_kept_traces_gives_the_cpus_scores(run, on_the_cpu, monkeypatch):
    monkeypatch.setattr("msbrnn_jax.runtime.traces._is_our_command", lambda: True)
    monkeypatch.setattr(msbrnn_jax, "IMPORTED_AT_S", time.time() + 60)
    traces = Path(jax.config.jax_compilation_cache_dir, "traces")
    before, (video, expected), model = set(traces.glob("*")), on_the_cpu, load_model(run)
    for precision, tolerance in (("float32", 2e-3), ("bfloat16", 0.1)):
        config = replace_settings(model.config, model={"precision": precision})
        found = Detector(model._replace(config=config)).detect(video)
        np.testing.assert_allclose(found.scores, expected.scores, atol=tolerance)
    assert len(set(traces.glob("*")) - before) >= 5


@pytest.mark.integration
def test_the_training_step_lowers_from_frames_to_update():
    config = parse_config(["--config=gpu", *SIZES])
    model = build_model(config, "ab").clone(axis_name=AXIS, dropout_rate=0.3)
    objective = Objective(model, augment=partial(augment_views, settings=config.augment))
    maker = model.view_maker()
    trainer = Trainer(objective, config.streams, 100, 0, lambda x: clip_views(maker, **x))
    variables = jax.eval_shape(model.init, jax.random.key(0), shaped("uint8", 1, 1, 256, 352, 3))
    state = jax.tree.map(
        lambda x: shaped(x.dtype, len(trainer.replicas.devices), *x.shape),
        jax.eval_shape(trainer.start, variables),
    )
    inputs = {
        "luma": shaped("uint8", 8, Sampling.of(config).frames_for(16), 256, 352),
        "colour": shaped("uint8", 8, 16, 256, 352, 3),
        "boxes": shaped("float32", 8, 16, 4),
    }
    batch = {"inputs": inputs, "targets": shaped("int32", 8, 16)}
    program = check_lowering(partial(trainer.step, step=1), state, batch)
    assert "all_reduce" in program or jax.device_count() == 1


@pytest.mark.integration
def test_streams_train_alone_on_views_made_on_the_device_in_bfloat16(shop, tmp_path):
    """The paper's schedule."""
    alone = {"mode": "chunks", "window": 1, "batch": 16, "steps": 40}
    settings = {f"streams.{name}": value for name, value in alone.items()}
    succeeds(*train_flags(shop, tmp_path, settings | {"temporal.steps": 150}))
    stages = {path.name for path in (tmp_path / "logs").iterdir()}
    assert stages == {"box_rgb", "box_motion", "temporal"}
    assert metrics_of(tmp_path)["train"]["midpoint_map"] > 70


def test_a_step_uses_up_its_state_in_place():
    head = small_head(2)
    trainer = Trainer(Objective(head), parse_config([]).temporal, 100, 0)
    batch = {"inputs": np.ones((16, 2, 3), "f"), "targets": np.ones((16, 2), int)}
    start = trainer.start(initialised(head, batch["inputs"]))
    state, _ = trainer.step(trainer.replicas.copy(start), batch, 1)
    trainer.step(state, batch, 2)
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(state))


def test_float32_means_full_precision():
    model = build_model(parse_config(["--config=gpu", "--model.precision=float32", *SIZES]))
    lowered = jax.jit(model.make_cnn().apply).lower(
        cnn_shapes(model), model.view_maker().blank_views()
    )
    lines = [line for line in lowered.as_text().splitlines() if "stablehlo.convolution" in line]
    assert lines and all("HIGHEST" in line for line in lines)


@pytest.mark.parametrize(
    ("capability", "dtype"),
    [("7.0", "float32"), ("7.5", "float32"), ("8.0", "bfloat16"), ("12.0", "bfloat16")],
)
def test_auto_is_bfloat16_only_where_the_gpu_has_it(monkeypatch, capability, dtype):
    monkeypatch.setattr(
        jax, "local_devices", lambda: [SimpleNamespace(compute_capability=capability)]
    )
    assert np.dtype(compute_dtype("auto")).name == dtype
