"""Random changes to a batch of training windows."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, Key

from msbrnn_jax.config import AugmentConfig
from msbrnn_jax.models.types import Keys
from msbrnn_jax.motion.views import Views, is_motion
from msbrnn_jax.runtime.devices import roll_examples
from msbrnn_jax.segments import PADDING
from msbrnn_jax.training.losses import Targets

View = Float[Array, "time size size channels"]
Matrix = Float[Array, "2 2"]  # Acts on (x, y).


class Examples(NamedTuple):
    """A batch as the network and the loss take it.

    Attributes:
        inputs: With a row for each window.
        targets: What they should be classified as.
        blended: The targets of what was mixed into each window, if anything was.
        shares: How much of each chunk that is, as (batch, time).
    """

    inputs: Any
    targets: Targets
    blended: Targets | None = None
    shares: Float[Array, "batch time"] | None = None


def first_column(targets: Targets) -> Int[Array, "batch time"]:
    """A target for each chunk, which is enough to tell padding and what is not annotated."""
    return targets.reshape(*targets.shape[:2], -1)[..., 0]


def augment_views(views: Views, targets: Targets, keys: Keys, settings: AugmentConfig) -> Examples:
    """Change each window by itself, and then mix it with its neighbour in the global batch.

    Args:
        views: For each stream, (batch, time, size, size, channels).
        targets: Their targets.
        keys: A random key for each window.
        settings: How large the changes are. Mixing works only inside `Replicas.map`.
    """
    pace_keys, mix_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
    if settings.stretch:
        stretch = partial(stretch_time, octaves=np.log2(1 + settings.stretch))
        views, targets = jax.vmap(stretch)(views, targets, pace_keys)
    views = jax.vmap(partial(augment, settings=settings))(views, keys)
    if not settings.mix:
        return Examples(views, targets)
    # Squaring leaves most windows nearly as they are.
    shares = settings.mix * jax.vmap(jax.random.uniform)(mix_keys) ** 2
    others, other_targets = roll_examples((views, targets))
    shares = jnp.where(first_column(other_targets) >= 0, shares[:, None], 0)
    of_pixels = shares[..., None, None, None]
    mixed = {name: view + of_pixels * (others[name] - view) for name, view in views.items()}
    return Examples(mixed, targets, other_targets, shares)


def stretch_time(
    views: Views, targets: Int[Array, "time *classes"], key: Key[Array, ""], octaves: float
) -> tuple[Views, Int[Array, "time *classes"]]:
    """Play a window faster or slower, by skipping or repeating chunks. Motion scales to match.

    A faster window ends in padding. A slower one shows a random part of the original.
    """
    change, place = jax.random.uniform(key, (2,))
    pace = 2 ** (octaves * (2 * change - 1))
    length = jnp.sum(first_column(targets[None]) != PADDING)
    first = place * jnp.maximum(length - pace * len(targets), 0)
    chunks = jnp.round(first + pace * jnp.arange(len(targets))).astype(int)
    stretched = {
        stream: view.take(chunks, 0, mode="clip") * (pace if is_motion(stream) else 1)
        for stream, view in views.items()
    }
    return stretched, targets.take(chunks, 0, mode="fill", fill_value=PADDING)


def warp(view: View, matrix: Matrix, shift: Float[Array, "2"], motion: bool) -> View:
    """Resample a view at the nearest pixels. What comes from outside it is zero.

    Args:
        view: One window of one stream.
        matrix: A rotation or reflection, times a scale, from the result's pixels to the view's.
        shift: Where the result's centre lies in the view, as a share of its side from the middle.
        motion: Whether the channels are (dx, dy) pairs, which turn and scale with the picture.
    """
    time, size, _, channels = view.shape
    middle = (size - 1) / 2
    offsets = np.arange(size, dtype=np.float32) - middle
    x, y = (
        jnp.round(row[0] * offsets + row[1] * offsets[:, None] + middle + size * moved).astype(int)
        for row, moved in zip(matrix, shift, strict=True)
    )
    inside = (jnp.minimum(x, y) >= 0) & (jnp.maximum(x, y) < size)
    pixels = view.reshape(time, -1, channels).take(y * size + x, 1, mode="clip")
    warped = jnp.where(inside[..., None], pixels.astype(jnp.float32), 0)
    if not motion:
        return warped
    inverse = matrix.T / jnp.sum(matrix[0] ** 2)
    dx, dy = warped[..., ::2], warped[..., 1::2]
    return jnp.stack([row[0] * dx + row[1] * dy for row in inverse], -1).reshape(view.shape)


def augment(views: Views, key: Key[Array, ""], settings: AugmentConfig) -> Views:
    """Move, turn and recolour all chunks of a window alike, and all its streams alike.

    Args:
        views: For each stream, (time, size, size, channels).
        key: The window's random key.
        settings: How large the changes are.
    """
    draws = jax.random.uniform(key, (8,), minval=-1)
    shift, (contrast, brightness, speed, coin, turn, zoom) = draws[:2], draws[2:]
    angle = jnp.deg2rad(settings.rotate * turn)
    rotation = jnp.array([[jnp.cos(angle), -jnp.sin(angle)], [jnp.sin(angle), jnp.cos(angle)]])
    handedness = jnp.array([jnp.where(settings.flip & (coin > 0), -1, 1), 1])
    matrix = rotation * handedness * (1 + settings.zoom) ** zoom
    augmented = {}
    for stream, view in views.items():
        view = warp(view, matrix, settings.shift * shift, is_motion(stream))
        if is_motion(stream):
            augmented[stream] = view * (1 + settings.speed * speed)
        else:
            grey = 128 * (1 + settings.colour * brightness)
            augmented[stream] = grey + (view - 128) * (1 + settings.colour * contrast)
    return augmented


def augment_features(
    features: Float[Array, "batch time width"],
    targets: Targets,
    keys: Keys,
    scaling: dict[str, np.ndarray],
    strength: float,
) -> Examples:
    """Shift and scale each feature for a whole window, as another subject or sensor would.

    Args:
        features: The windows.
        targets: Their targets.
        keys: A random key for each window.
        scaling: Each feature's "mean" and "std" in the training set.
        strength: The standard deviation of the shift, as a share of the feature's own.
    """

    def change(window: Array, key: Array) -> Array:
        shift, gain = strength * jax.random.normal(key, (2, window.shape[1]))
        return window + shift * scaling["std"] + gain / 2 * (window - scaling["mean"])

    return Examples(jax.vmap(change)(features, keys), targets)
