"""Augmentation keeps pictures, motion and targets in agreement."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from msbrnn_jax.config import AugmentConfig
from msbrnn_jax.runtime.devices import Replicas
from msbrnn_jax.segments import IGNORED, PADDING
from msbrnn_jax.training.augment import augment, augment_views, stretch_time

NOTHING = {"shift": 0.0, "colour": 0.0, "speed": 0.0}
SEEDS = st.integers(0, 2**31 - 1)
turned = jax.jit(augment, static_argnums=2)
stretched = jax.jit(partial(stretch_time, octaves=1.0))


def test_windows_are_mirrored_only_when_asked():
    ramp = jnp.broadcast_to(jnp.arange(16.0)[:, None], (1, 16, 16, 3))
    keys = jax.random.split(jax.random.key(0), 40)

    def mirrored(settings):
        views = jax.vmap(lambda key: turned({"box_rgb": ramp}, key, settings))(keys)["box_rgb"]
        return (views[:, 0, 8, 4, 0] > views[:, 0, 8, 11, 0]).mean()

    assert mirrored(AugmentConfig()) == 0
    assert 0.3 < mirrored(AugmentConfig(flip=True)) < 0.7


@given(SEEDS)
def test_a_motion_vector_still_leads_from_one_spot_to_the_next(seed):
    picture = np.zeros((1, 64, 64, 3), "f")
    picture[0, 24:32, 24:32, 0] = picture[0, 29:37, 34:42, 1] = 255
    views = {"box_rgb": picture, "box_motion": np.tile(np.float32([10, 5]), (1, 64, 64, 1))}
    settings = AugmentConfig(**NOTHING | {"shift": 0.1, "zoom": 0.4, "rotate": 180}, flip=True)
    changed = turned(views, jax.random.key(seed), settings)
    before, after = (np.argwhere(changed["box_rgb"][0, ..., n] > 128).mean(0) for n in (0, 1))
    np.testing.assert_allclose(changed["box_motion"][0, 32, 32], (after - before)[::-1], atol=1)


@given(SEEDS, st.integers(1, 24))
def test_a_stretched_window_keeps_each_chunk_with_its_target(seed, length):
    targets = np.where(np.arange(24) < length, np.arange(24), PADDING)
    counting = np.arange(24, dtype="f").reshape(24, 1, 1, 1)
    views = {"box_rgb": counting, "box_motion": np.ones_like(counting)}
    views, targets = jax.device_get(stretched(views, targets, jax.random.key(seed)))
    kept = int(np.sum(targets != PADDING))
    assert kept and (targets[kept:] == PADDING).all()
    np.testing.assert_array_equal(views["box_rgb"].ravel()[:kept], targets[:kept])
    pace = views["box_motion"].ravel()[0]
    np.testing.assert_allclose(targets[:kept] - targets[0], pace * np.arange(kept), atol=1.001)


@pytest.mark.parametrize("devices", sorted({1, jax.device_count()}))
def test_a_window_is_mixed_with_the_one_before_it_where_that_is_annotated(devices):
    targets = np.arange(8)[:, None].repeat(2, 1)
    views = {"box_rgb": np.tile(np.float32(targets)[..., None, None, None], (1, 1, 2, 2, 3))}
    targets[3, 1] = IGNORED
    settings, replicas = AugmentConfig(**NOTHING | {"mix": 0.5}), Replicas(devices)

    def mix(views, targets):
        return augment_views(views, targets, jax.vmap(jax.random.key)(targets[:, 0]), settings)

    mixed = replicas.map(mix)(*replicas.split((views, targets)))
    mixed = jax.tree.map(lambda rows: np.concatenate(np.asarray(rows)), mixed)
    np.testing.assert_array_equal(mixed.blended, np.roll(targets, 1, 0))
    assert (mixed.shares > 0).sum() == 15 and mixed.shares[4, 1] == 0 and mixed.shares.max() <= 0.5
    expected = np.arange(8)[:, None] * (1 - mixed.shares) + mixed.blended * mixed.shares
    np.testing.assert_allclose(mixed.inputs["box_rgb"][:, :, 0, 0, 0], expected, atol=1e-4)
