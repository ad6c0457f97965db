"""From chunk features to class scores: the projection and the bi-directional LSTM."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Key

from msbrnn_jax.config import Model

Logits = Float[Array, "outputs batch time classes"]
Keys = Key[Array, " batch"]


def dropout(values: Float[Array, "batch ..."], keys: Keys | None, rate: float, use: int) -> Array:
    """Dropout with a key for each example, so that how a batch is split changes nothing."""
    if keys is None or rate == 0:
        return values
    shape = values.shape[1:]
    kept = jax.vmap(lambda key: jax.random.bernoulli(jax.random.fold_in(key, use), 1 - rate, shape))
    return jnp.where(kept(keys), values / (1 - rate), 0)


def lstm(
    drive: Float[Array, "time directions batch gates"],
    recurrent: Float[Array, "directions hidden gates"],
    real: Bool[Array, "time directions batch"],
) -> Float[Array, "time directions batch hidden"]:
    """Run LSTMs whose input products are already made. Padding clears the state."""

    def step(
        state: tuple[Array, Array], now: tuple[Array, Array]
    ) -> tuple[tuple[Array, Array], Array]:
        cell, output = state
        enter, forget, candidate, show = jnp.split(now[0] + output @ recurrent, 4, -1)
        cell = nn.sigmoid(forget + 1) * cell + nn.sigmoid(enter) * jnp.tanh(candidate)
        cell = jnp.where(now[1][..., None], cell, 0)
        output = nn.sigmoid(show) * jnp.tanh(cell)
        return (cell, output), output

    rest = jnp.zeros_like(drive[0, ..., : recurrent.shape[1]])
    return lax.scan(step, (rest, rest), (drive, real))[1]


class BiLSTM(nn.Module):
    """A forward and a backward LSTM, each with its own classifier."""

    hidden: int
    classes: int

    @nn.compact
    def __call__(
        self, inputs: Float[Array, "batch time width"], real: Bool[Array, "batch time"]
    ) -> Logits:
        matrix = nn.initializers.lecun_normal(batch_axis=(0,))
        gates = 4 * self.hidden
        entry = self.param("input_kernel", matrix, (2, inputs.shape[-1], gates))
        bias = self.param("bias", nn.initializers.zeros, (gates * 2,)).reshape(2, -1)
        recurrent = self.param("recurrent_kernel", matrix, (2, self.hidden, gates))

        inputs = inputs.swapaxes(0, 1)
        drive = jnp.stack([inputs @ entry[0] + bias[0], inputs[::-1] @ entry[1] + bias[1]], 1)
        states = lstm(drive, recurrent, jnp.stack([real.T, real.T[::-1]], 1))
        forward = nn.Dense(self.classes, name="forward")(states[:, 0])
        backward = nn.Dense(self.classes, name="backward")(states[::-1, 1])
        return jnp.stack([forward, backward]).swapaxes(1, 2)


class Head(nn.Module):
    """The joined features of the streams, standardised and projected, then the LSTM."""

    projection: int
    hidden: int
    classes: int
    dropout_rate: float = 0.0

    @classmethod
    def of(cls, model: Model, classes: Sequence[str], dropout_rate: float = 0.0) -> "Head":
        """The head for some classes, and background."""
        return cls(model.projection, model.hidden, len(classes) + 1, dropout_rate)

    def __call__(
        self,
        features: Float[Array, "batch time width"],
        real: Bool[Array, "batch time"],
        keys: Keys | None = None,
    ) -> Logits:
        projected = dropout(self.project(features, keys), keys, self.dropout_rate, use=1)
        return self.classify(projected, real)

    @nn.compact
    def project(self, features: Float[Array, "*time width"], keys: Keys | None = None) -> Array:
        width = features.shape[-1]
        mean = self.variable("scaling", "mean", jnp.zeros, width).value
        spread = self.variable("scaling", "spread", jnp.ones, width).value
        standard = dropout((features - mean) / spread, keys, self.dropout_rate, use=0)
        return nn.relu(nn.Dense(self.projection, name="fusion")(standard))

    @nn.compact
    def classify(
        self, projected: Float[Array, "batch time width"], real: Bool[Array, "batch time"]
    ) -> Logits:
        return BiLSTM(self.hidden, self.classes, name="lstm")(projected, real)


def start_head(head: nn.Module, width: int, seed: int) -> dict[str, Any]:
    """A head's random variables, for features of some width."""
    blank = np.zeros((1, 1, width), np.float32), np.ones((1, 1), bool), None
    return jax.device_get(jax.jit(head.init)(jax.random.key(seed), *blank))


def probabilities(logits: Logits) -> Float[Array, "batch time classes"]:
    """The mean of the outputs' predictions."""
    return nn.softmax(logits).mean(0)
