from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage
from support import drifting, texture

from msbrnn_jax import InputError, optical_flow
from msbrnn_jax.motion import ViewMaker, flow, pixel_trajectories, stack_flows
from msbrnn_jax.motion.crops import crop, crop_motion
from msbrnn_jax.motion.tracker import start_tracking
from msbrnn_jax.motion.trajectories import ChunkMotion, follow
from msbrnn_jax.training.augment import warp

MAKER = ViewMaker(stride=2, span=2, frame_size=(64, 96))
FRAMES_OF_12_CHUNKS = 27
block_motion = jax.jit(ViewMaker.motion, static_argnums=0)


@pytest.mark.parametrize(("dx", "dy"), [(0.4, -0.3), (3, 1), (-6, 4.5)])
def test_a_known_shift_gives_its_flow(dx, dy):
    flows = optical_flow(drifting(95, 121, 3, dx, dy))
    assert flows.shape == (2, 95, 121, 2)
    assert np.linalg.norm(flows - (dx, dy), axis=-1)[:, 10:-10, 10:-10].mean() < 0.12


@pytest.mark.parametrize("image", [texture(95, 121), np.zeros((95, 121)), texture(4, 5)])
def test_stillness_gives_no_flow(image):
    assert not optical_flow(np.stack([image] * 2).astype(np.uint8)).any()


def test_flow_checks_its_input():
    assert optical_flow(np.zeros((1, 8, 8, 3), np.uint8)).shape == (0, 8, 8, 2)
    with pytest.raises(InputError, match="uint8"):
        optical_flow(np.zeros((2, 8, 8, 3)))


def test_flow_and_trajectories_work_under_jit_and_vmap():
    shifts = [(1, 0.5), (-0.5, 1)]
    clips = np.stack([drifting(32, 40, 4, *shift) for shift in shifts])[..., None].repeat(3, -1)
    expected = np.stack([optical_flow(clip) for clip in clips])
    np.testing.assert_allclose(flow(clips), expected, atol=2e-3)
    np.testing.assert_allclose(jax.jit(jax.vmap(optical_flow))(clips), expected, atol=2e-3)
    totals = np.median(jax.jit(jax.vmap(pixel_trajectories))(expected), (2, 3))
    np.testing.assert_allclose(totals, [np.outer([1, 2, 3], shift) for shift in shifts], rtol=0.2)


def test_default_flow_is_as_accurate_as_dis_medium(real_data):
    from benchmarks.middlebury import mean_error

    assert mean_error(real_data / "flow", lambda frames: optical_flow(frames)[0]) <= 0.37


def test_chaining_against_a_plain_loop():
    steps = ndimage.gaussian_filter(
        np.random.default_rng(0).normal(0, 9, (3, 2, 12, 15)), (0, 0, 1, 1)
    )
    grid, total, expected = np.mgrid[:12, :15], np.zeros((2, 12, 15)), []
    for step in steps:
        at = grid + total[::-1]
        total = total + [
            ndimage.map_coordinates(part, at, order=1, mode="nearest") for part in step
        ]
        expected.append(total)
    np.testing.assert_allclose(follow(jnp.asarray(steps))[1], expected, atol=1e-4)


def test_trajectories_are_total_displacements_from_the_centre():
    moved = block_motion(MAKER, drifting(64, 96, FRAMES_OF_12_CHUNKS, 2, -1))
    found = np.median(moved.trajectories, (3, 4))
    expected = np.outer([-2, -1, 1, 2], (1, -0.5))  # The flow's grid is half the size.
    np.testing.assert_allclose(found, np.broadcast_to(expected, (12, 4, 2)), atol=0.06)


ENCODINGS = ["pixel_trajectories", "flow_stacking", "trajectory_stacking"]


@pytest.mark.parametrize("subtract_mean", [False, True])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_each_encoding_matches_a_plain_loop(encoding, subtract_mean):
    flows = np.random.default_rng(1).normal(0.5, 1, (3, 2, 5, 7)).astype(np.float32)
    expected = np.zeros_like(flows)
    for y, x in np.ndindex(5, 7):
        place, total = np.array([x, y], float), np.zeros(2)
        for k, field in enumerate(flows):
            at = [[y], [x]] if encoding == "flow_stacking" else place[::-1, None]
            step = np.ravel(
                [ndimage.map_coordinates(f, at, order=1, mode="nearest") for f in field]
            )
            value = step - subtract_mean * field.mean((1, 2))
            place, total = place + step, total + value
            expected[k, :, y, x] = total if encoding == "pixel_trajectories" else value
    found = stack_flows(np.moveaxis(flows, 1, -1), encoding=encoding, subtract_mean=subtract_mean)
    np.testing.assert_allclose(np.moveaxis(found, -1, 1), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({"direction": "forward"}, [1, 2, 3, 4]),
        ({"encoding": "flow_stacking"}, [-1, -1, 1, 1]),
        ({"encoding": "trajectory_stacking", "direction": "forward"}, [1, 1, 1, 1]),
        ({"subtract_mean": True}, [0, 0, 0, 0]),
    ],
)
@pytest.mark.integration
def test_a_known_drift_in_each_encoding(settings, steps):
    moved = block_motion(ViewMaker(stride=3, span=2, **settings), drifting(64, 80, 8, 2, -1))
    expected = np.broadcast_to(np.outer(steps, (1, -0.5)), (2, 4, 2))
    np.testing.assert_allclose(np.median(moved.trajectories, (3, 4)), expected, atol=0.1)


def test_mapping_at_once_as_accelerators_do_changes_nothing(monkeypatch):
    maker, frames = ViewMaker(stride=3, span=2), drifting(24, 32, 8, 1, 0.5)
    in_turn = block_motion(maker, frames)
    monkeypatch.setattr("msbrnn_jax.runtime.devices.on_cpu", lambda: False)
    at_once = jax.jit(lambda luma: maker.motion(luma))(frames)
    np.testing.assert_allclose(at_once.trajectories, in_turn.trajectories, atol=2e-3)


@pytest.fixture(scope="module")
def walk():
    """A textured square crosses a noisy blank wall, then stands. Its motion, and its centres."""
    lefts = np.minimum(14 + 2 * np.arange(FRAMES_OF_12_CHUNKS), 50)
    frames = np.random.default_rng(0).normal(200, 1, (len(lefts), 64, 96))
    for frame, left in zip(frames, lefts, strict=True):
        frame[30:50, left : left + 20] = texture(20, 20)
    moved = block_motion(MAKER, frames.round().astype(np.uint8))
    return moved, lefts[2:-2:2] + 10


def test_the_tracker_follows_and_then_holds_still(walk):
    moved, centres = walk
    boxes = np.array(replace(MAKER, memory_chunks=0.5).track(start_tracking(), moved)[1])
    np.testing.assert_allclose(boxes[:, 2:] * (96, 64), 32)
    middles = (boxes[:, :2] + boxes[:, 2:] / 2) * (96, 64)
    np.testing.assert_allclose(middles, [(x, 40) for x in centres], atol=6)
    assert (boxes[-3:] == boxes[-1]).all()


def test_the_tracker_is_causal(walk):
    heat, parts = start_tracking(), []
    for at in (slice(0, 5), slice(5, 12)):
        heat, boxes = MAKER.track(heat, ChunkMotion(*(x[at] for x in walk[0])))
        parts.append(boxes)
    whole = MAKER.track(start_tracking(), walk[0])[1]
    np.testing.assert_array_equal(np.concatenate(parts), whole)


def test_the_box_starts_in_the_middle_or_stays_where_it_is_put(walk):
    still = walk[0]._replace(adjacent=0 * walk[0].adjacent)
    boxes = MAKER.track(start_tracking(), still)[1]
    np.testing.assert_allclose(boxes[:, :2] + boxes[:, 2:] / 2, 0.5)
    boxes = replace(MAKER, region=(0.1, 0.2, 0.3, 0.4)).track(start_tracking(), walk[0])[1]
    np.testing.assert_allclose(boxes, [(0.1, 0.2, 0.3, 0.4)] * 12)


def test_a_crop_at_its_own_size_is_a_slice():
    planes = jax.random.uniform(jax.random.key(0), (3, 20, 40))
    found = crop(planes, jnp.array([0.25, 0.1, 0.2, 0.4]), 8)
    np.testing.assert_allclose(found, planes[:, 2:10, 10:18].transpose(1, 2, 0), atol=1e-5)


def test_vectors_stretch_and_flip_with_the_picture():
    uniform = jnp.broadcast_to(jnp.array([1.0, 3.0])[:, None, None], (2, 2, 20, 40))
    view = crop_motion(uniform, jnp.array([0, 0, 0.5, 0.5]), 40)
    np.testing.assert_allclose(view, np.broadcast_to([2, 12, 2, 12], view.shape), rtol=1e-5)
    mirrored = warp(view[None], jnp.diag(jnp.array([-1.0, 1.0])), jnp.zeros(2), motion=True)
    np.testing.assert_allclose(mirrored[0, 0, 0], [-2, 12, -2, 12], rtol=1e-5)
