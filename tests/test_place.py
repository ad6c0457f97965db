"""The box is fixed where the labelled actions stay, and follows those that roam."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import drifting

from msbrnn_jax import parse_config
from msbrnn_jax.config.sections import is_inside_frame
from msbrnn_jax.data.dataset import load_dataset
from msbrnn_jax.data.video.h264 import write_video
from msbrnn_jax.training.auto_settings import resolve_settings
from msbrnn_jax.training.place import common_region, with_box
from msbrnn_jax.training.run_folder import resumed_inputs


def moving_at(places):
    maps = np.zeros((len(places), 40, 60))
    for motion, (left, top) in zip(maps, places, strict=True):
        motion[top : top + 6, left : left + 6] = 1
    return maps


@given(st.integers(0, 54), st.integers(0, 34))
def test_the_region_holds_the_usual_motion_whatever_passes_by(left, top):
    maps = moving_at([(left, top)] * 20)
    maps[::4] += 2 * moving_at([((left + 25) % 50, (top + 15) % 30)])
    region = common_region(maps, ["a"] * 20)
    assert is_inside_frame(region)
    x, y, width, height = np.multiply(region, [60, 40, 60, 40])
    assert (width, height) == pytest.approx((10, 10), abs=0.1)
    assert x <= left + 1 and left + 5 <= x + width and y <= top + 1 and top + 5 <= y + height


def test_no_region_is_fixed_for_actions_that_roam_are_few_or_include_a_class_elsewhere():
    roaming = np.random.default_rng(0).integers(0, 34, (30, 2))
    assert common_region(moving_at(roaming), ["a"] * 30) is None
    assert common_region(moving_at([(5, 5)] * 4), ["a"] * 4) is None
    assert common_region(np.zeros((30, 40, 60)), ["a"] * 30) is None
    assert common_region(moving_at([(5, 5)] * 28 + [(50, 30)] * 2), ["a"] * 28 + ["b"] * 2) is None


def test_a_run_finds_the_place_unless_the_tracker_is_asked_for_and_then_keeps_it(tmp_path):
    grey = np.repeat(drifting(48, 64, 1, 0, 0), 45, 0)
    grey[:, 28:44, 6:22] = drifting(48, 64, 45, 1, 0)[:, 28:44, 6:22]
    write_video(tmp_path / "v.mp4", np.repeat(grey[..., None], 3, -1), 15)
    rows = (f"v,{n / 5},{(n + 1) / 5},a" for n in range(1, 14))
    (tmp_path / "labels.csv").write_text("\n".join(["video,start,end,label", *rows]))
    flags = (
        f"--data.videos={tmp_path}",
        f"--data.labels={tmp_path}/labels.csv",
        "--chunks.height=48",
    )

    def motion(*more):
        config = parse_config([*flags, *more])
        config, dataset = resumed_inputs(tmp_path, config, load_dataset(config.data, 0))
        return with_box(resolve_settings(config, dataset), dataset).motion

    left, top, width, height = motion().region
    assert (64 * (left + width / 2), 48 * (top + height / 2)) == pytest.approx((14, 36), abs=3)
    for flag in ("--motion.box_size=0.5", "--motion.memory_s=2"):
        assert (motion(flag).region, motion(flag).box_size) == (None, 0.5)
    record = {"format_version": 2, "settings": {"motion.region": [0, 0, 1, 1]}, "contents": {}}
    (tmp_path / "run.json").write_text(json.dumps(record))
    (tmp_path / "metrics.json").write_text("{}")
    assert motion().region == (0, 0, 1, 1)
