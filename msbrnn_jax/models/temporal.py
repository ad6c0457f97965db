"""Networks over time. Each maps (inputs, real, keys) to logits; `keys` is None but in training."""

from collections.abc import Callable
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Key

from msbrnn_jax.models.backbones import relu
from msbrnn_jax.models.lstm import cell, lstm

Steps = Float[Array, "batch time _"]
Real = Bool[Array, "batch time"]
Logits = Float[Array, "outputs batch time classes"]
Keys = Key[Array, " batch"]

LIVE = "live"  # Applying with this collection mutable carries a forward LSTM's state between calls.
TCN_DROPOUT = 0.3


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


class PerChunk(nn.Module):
    """No temporal network: each chunk is classified by itself."""

    classes: int

    @nn.compact
    def __call__(self, inputs: Steps, real: Real, keys: Keys | None = None) -> Logits:
        return nn.Dense(self.classes)(inputs)[None]


class MaxPool(nn.Module):
    """One prediction for a whole trimmed clip, so that a brief moment can decide it."""

    classes: int

    @nn.compact
    def __call__(self, inputs: Steps, real: Real, keys: Keys | None = None) -> Logits:
        strongest = jnp.where(real[..., None], inputs, 0).max(1, keepdims=True)  # None is below 0.
        return nn.Dense(self.classes)(strongest).repeat(inputs.shape[1], 1)[None]


class LSTMs(nn.Module):
    """A forward LSTM, a backward one or both, each with its own classifier."""

    hidden: int
    classes: int
    directions: tuple[str, ...] = ("forward", "backward")

    @nn.compact
    def __call__(self, inputs: Steps, real: Real, keys: Keys | None = None) -> Logits:
        steps, logits = inputs.swapaxes(0, 1), []
        for name in self.directions:
            drive = nn.Dense(4 * self.hidden, name=f"{name}_input")(steps)
            shape = self.hidden, 4 * self.hidden
            recurrent = self.param(f"{name}_recurrent", nn.initializers.lecun_normal(), shape)
            if self.is_mutable_collection(LIVE) and not self.is_initializing():
                state = self.variable(LIVE, name, jnp.zeros, (2, len(inputs), self.hidden))
                memory, output = state.value
                state.value = jnp.stack(cell(drive[0] + output @ recurrent, memory, real[:, 0]))
                outputs = state.value[1:]
            else:
                outputs = lstm(drive, recurrent, real.T, name == "backward")
            logits.append(nn.Dense(self.classes, name=f"{name}_classifier")(outputs))
        return jnp.stack(logits).swapaxes(1, 2)


class TCN(nn.Module):
    """Stages of dilated residual layers, as in MS-TCN (Abu Farha and Gall, CVPR 2019).

    Every stage is trained, and the last one predicts.
    """

    hidden: int
    classes: int
    stages: int
    layers: int

    @nn.compact
    def __call__(self, inputs: Steps, real: Real, keys: Keys | None = None) -> Logits:
        logits, time = [], inputs.shape[1]
        for stage in range(self.stages):
            x = nn.Dense(self.hidden)(inputs)
            for layer in range(self.layers):
                reach = min(2**layer, time)
                padded = jnp.pad(jnp.where(real[..., None], x, 0), [(0, 0), (reach, reach), (0, 0)])
                sides = jnp.concatenate([padded[:, :time], padded[:, 2 * reach :]], -1)
                # Taps that reach past a training window are never trained, so they start at zero.
                around = nn.Dense(self.hidden, False, kernel_init=nn.initializers.zeros)(sides)
                change = nn.Dense(self.hidden)(relu(nn.Dense(self.hidden)(x) + around))
                x += dropout(change, keys, TCN_DROPOUT, 2 + stage * self.layers + layer) / 2
            logits.append(nn.Dense(self.classes)(x))
            inputs = nn.softmax(logits[-1])
        return jnp.stack(logits[-1:] if keys is None else logits)


TEMPORAL: dict[str, Callable[..., nn.Module]] = {
    "none": PerChunk,
    "forward_lstm": partial(LSTMs, directions=("forward",)),
    "backward_lstm": partial(LSTMs, directions=("backward",)),
    "bilstm": LSTMs,
    "tcn": TCN,
    "max_pool": MaxPool,
}
CAUSAL = ("none", "forward_lstm")
