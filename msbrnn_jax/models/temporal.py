"""Networks over time: from (batch, time, width) to each step's logits."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from msbrnn_jax.errors import InputError
from msbrnn_jax.models.layers import Dropout
from msbrnn_jax.models.lstm import LSTM, Carry
from msbrnn_jax.models.masks import checked_mask
from msbrnn_jax.models.predictions import mean_prediction
from msbrnn_jax.models.types import BranchLogits, Keys, Logits, Mask, Sequences


class TemporalNetwork(nn.Module):
    """A network with one or more branches, such as directions, that each have a loss."""

    # The branches whose predictions are averaged. Any others only help in training.
    predicting: ClassVar[slice] = slice(None)

    def __call__(
        self,
        inputs: Sequences,
        mask: Mask | None = None,
        *,
        train: bool = False,
        keys: Keys | None = None,
    ) -> Float[Array, "batch time _"]:
        """The logits of the branches' mean prediction, as (batch, time, num_classes).

        Args:
            inputs: (batch, time, width).
            mask: (batch, time), false on padding. Default: no padding.
            train: Whether dropout is applied, if the network has any.
            keys: A random key for each example. Default: from Flax's "dropout" stream.
        """
        logits = self.branch_logits(inputs, mask, train=train, keys=keys)
        return mean_prediction(logits[self.predicting], "exclusive")

    def branch_logits(
        self,
        inputs: Sequences,
        mask: Mask | None = None,
        *,
        train: bool = False,
        keys: Keys | None = None,
    ) -> BranchLogits:
        """The logits of every branch, as (branches, batch, time, num_classes)."""
        raise NotImplementedError

    def step(self, carry: Any, inputs: Sequences) -> tuple[Any, Logits]:
        """Go on with the next steps of a sequence. `carry` is from the last call, or None."""
        raise InputError(f"{type(self).__name__} looks ahead, so it cannot run step by step.")


class PerChunk(TemporalNetwork):
    """No temporal network: each chunk is classified by itself."""

    num_classes: int

    @nn.compact
    def branch_logits(
        self,
        inputs: Sequences,
        mask: Mask | None = None,
        *,
        train: bool = False,
        keys: Keys | None = None,
    ) -> BranchLogits:
        return nn.Dense(self.num_classes)(inputs)[None]

    def step(self, carry: None, inputs: Sequences) -> tuple[None, Logits]:
        return None, self(inputs)


class MaxPool(TemporalNetwork):
    """One prediction for a whole trimmed clip, so that a brief moment can decide it."""

    num_classes: int

    @nn.compact
    def branch_logits(
        self,
        inputs: Sequences,
        mask: Mask | None = None,
        *,
        train: bool = False,
        keys: Keys | None = None,
    ) -> BranchLogits:
        mask = checked_mask(mask, inputs.shape)
        # The inputs follow a ReLU, so zeros on the padding never win.
        strongest = jnp.where(mask[..., None], inputs, 0).max(1, keepdims=True)
        return nn.Dense(self.num_classes)(strongest).repeat(inputs.shape[1], 1)[None]


class BiLSTM(TemporalNetwork):
    """A forward and a backward LSTM. Each has its own classifier, and their predictions average.

    >>> import jax
    >>> network, inputs = BiLSTM(num_classes=6), jnp.ones((2, 5, 200))
    >>> jax.eval_shape(network.init_with_output, jax.random.key(0), inputs)[0].shape
    (2, 5, 6)

    Attributes:
        num_classes: Classes, background included. With None there is no classifier, and a call
            gives the LSTMs' outputs side by side, as (batch, time, directions * hidden).
        hidden: Units in each direction.
        directions: "forward", "backward" or both.
    """

    num_classes: int | None = None
    hidden: int = 60
    directions: tuple[str, ...] = ("forward", "backward")

    def setup(self) -> None:
        if not self.directions or set(self.directions) - {"forward", "backward"}:
            raise InputError(
                f"directions is {self.directions!r}, but takes a tuple of forward and backward."
            )
        self.lstm = {name: LSTM(self.hidden, name == "backward") for name in self.directions}
        if self.num_classes:
            self.classifier = {name: nn.Dense(self.num_classes) for name in self.directions}

    def __call__(
        self,
        inputs: Sequences,
        mask: Mask | None = None,
        *,
        train: bool = False,
        keys: Keys | None = None,
    ) -> Float[Array, "batch time _"]:
        """See `TemporalNetwork`. There is no dropout, so `train` changes nothing."""
        if self.num_classes:
            return super().__call__(inputs, mask, train=train, keys=keys)
        return jnp.concatenate([self.lstm[name](inputs, mask)[1] for name in self.directions], -1)

    def branch_logits(
        self,
        inputs: Sequences,
        mask: Mask | None = None,
        *,
        train: bool = False,
        keys: Keys | None = None,
    ) -> BranchLogits:
        """The logits of each direction, as (directions, batch, time, num_classes)."""
        if not self.num_classes:
            raise InputError("This BiLSTM has no classifier: give it num_classes.")
        logits = []
        for name in self.directions:
            _, outputs = self.lstm[name](inputs, mask)
            logits.append(self.classifier[name](outputs))
        return jnp.stack(logits)

    def step(self, carry: Carry | None, inputs: Sequences) -> tuple[Carry, Logits]:
        if "backward" in self.directions:
            return super().step(carry, inputs)
        carry, outputs = self.lstm["forward"](inputs, carry=carry)
        return carry, self.classifier["forward"](outputs) if self.num_classes else outputs


class TCN(TemporalNetwork):
    """Stages of dilated residual layers, as in MS-TCN (Abu Farha and Gall, CVPR 2019).

    Every stage is trained, and the last one predicts.

    Attributes:
        num_classes: Classes, background included.
        hidden: Channels.
        stages: Each refines the predictions of the one before.
        layers: In each stage. Each doubles the dilation.
        dropout_rate: Of each residual branch.
    """

    num_classes: int
    hidden: int = 60
    stages: int = 3
    layers: int = 6
    dropout_rate: float = 0.3

    predicting: ClassVar[slice] = slice(-1, None)

    @nn.compact
    def branch_logits(
        self,
        inputs: Sequences,
        mask: Mask | None = None,
        *,
        train: bool = False,
        keys: Keys | None = None,
    ) -> BranchLogits:
        """The logits of each stage, as (stages, batch, time, num_classes)."""
        mask, logits, time = checked_mask(mask, inputs.shape), [], inputs.shape[1]
        for _ in range(self.stages):
            x = nn.Dense(self.hidden)(inputs)
            for layer in range(self.layers):
                dilation = min(2**layer, time)
                masked = jnp.where(mask[..., None], x, 0)
                padded = jnp.pad(masked, [(0, 0), (dilation, dilation), (0, 0)])
                sides = jnp.concatenate([padded[:, :time], padded[:, 2 * dilation :]], -1)
                # Taps that reach past a training window are never trained, so they start at zero.
                around = nn.Dense(self.hidden, False, kernel_init=nn.initializers.zeros)(sides)
                residual = nn.Dense(self.hidden)(nn.relu(nn.Dense(self.hidden)(x) + around))
                x += Dropout(self.dropout_rate)(residual, train=train, keys=keys) / 2
            logits.append(nn.Dense(self.num_classes)(x))
            inputs = nn.softmax(logits[-1])
        return jnp.stack(logits)


class BiLSTMWithTCN(BiLSTM):
    """A `BiLSTM` and one stage of a `TCN` beside it. The three predictions average.

    The two kinds of network make different mistakes, which counts most when labels are few.

    Attributes:
        layers: Of the TCN, which has `hidden` channels.
    """

    layers: int = TCN.layers

    def setup(self) -> None:
        super().setup()
        if not self.num_classes:
            raise InputError("BiLSTMWithTCN needs num_classes.")
        self.tcn = TCN(self.num_classes, self.hidden, 1, self.layers)

    def branch_logits(
        self,
        inputs: Sequences,
        mask: Mask | None = None,
        *,
        train: bool = False,
        keys: Keys | None = None,
    ) -> BranchLogits:
        """The logits of each direction and then the TCN's, as (3, batch, time, num_classes)."""
        convolved = self.tcn.branch_logits(inputs, mask, train=train, keys=keys)
        return jnp.concatenate([super().branch_logits(inputs, mask), convolved])


TEMPORAL: dict[str, Callable[..., nn.Module]] = {
    "none": PerChunk,
    "forward_lstm": partial(BiLSTM, directions=("forward",)),
    "backward_lstm": partial(BiLSTM, directions=("backward",)),
    "bilstm": BiLSTM,
    "bilstm_tcn": BiLSTMWithTCN,
    "tcn": TCN,
    "max_pool": MaxPool,
}
CAUSAL = ("none", "forward_lstm")
