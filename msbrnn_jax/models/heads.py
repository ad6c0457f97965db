"""From chunk features to class scores: the projection and the bi-directional LSTM."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Key

from msbrnn_jax.config import Model
from msbrnn_jax.models.backbones import relu
from msbrnn_jax.models.lstm import lstm

Logits = Float[Array, "outputs batch time classes"]
Keys = Key[Array, " batch"]


def dropout(values: Float[Array, "batch ..."], keys: Keys | None, rate: float, use: int) -> Array:
    """Dropout with a key for each example, so that how a batch is split changes nothing.

    The mask is a cheap hash of each value's position and a seed drawn from the key: Threefry for
    every value would take longer than the projection that follows.
    """
    if keys is None or rate == 0:
        return values
    seeds = jax.vmap(lambda key: jax.random.bits(jax.random.fold_in(key, use), (2, 1)))(keys)
    bits = jnp.arange(values[0].size, dtype=jnp.uint32) + seeds[:, 0]
    for salt in (0, seeds[:, 1]):
        bits = (bits ^ bits >> 16 ^ salt) * np.uint32(0x9E3779B1)
    kept = bits ^ bits >> 16 >= np.uint32(rate * 2**32)
    return jnp.where(kept.reshape(values.shape), values / (1 - rate), 0)


class BiLSTM(nn.Module):
    """A forward and a backward LSTM, each with its own classifier."""

    hidden: int
    classes: int

    @nn.compact
    def __call__(
        self, inputs: Float[Array, "batch time width"], real: Bool[Array, "batch time"]
    ) -> Logits:
        steps, logits = inputs.swapaxes(0, 1), []
        for name in ("forward", "backward"):
            drive = nn.Dense(4 * self.hidden, name=f"{name}_input")(steps)
            shape = self.hidden, 4 * self.hidden
            recurrent = self.param(f"{name}_recurrent", nn.initializers.lecun_normal(), shape)
            outputs = lstm(drive, recurrent, real.T, name == "backward")
            logits.append(nn.Dense(self.classes, name=f"{name}_classifier")(outputs))
        return jnp.stack(logits).swapaxes(1, 2)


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
        return relu(nn.Dense(self.projection, name="fusion")(standard))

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
