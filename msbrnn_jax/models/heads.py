"""From chunk features to class logits: the projection, and a temporal network after it."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from msbrnn_jax.errors import InputError
from msbrnn_jax.models.layers import Dropout
from msbrnn_jax.models.masks import checked_mask
from msbrnn_jax.models.plugins import NetworkChoice, build_network, is_built_in, training_flag
from msbrnn_jax.models.predictions import mean_prediction, probabilities, rule_out_background
from msbrnn_jax.models.temporal import TEMPORAL, TemporalNetwork
from msbrnn_jax.models.types import BranchLogits, Keys, Logits, Mask, Sequences
from msbrnn_jax.runtime.devices import matmul_precision

StreamLogits = Float[Array, "streams batch time classes"]

OUTPUTS = ("exclusive", "independent", "clip")
SVM_SHARPNESS = 3.0  # An SVM gives margins. At this gain, a margin of 1 is a score near 1.


class Head(nn.Module):
    """Chunk features, projected and given to a temporal network.

    Two collections are optional, and `init` makes neither. "scaling" holds the features' `mean`
    and `std`, which they are standardised with. "svm" holds a `kernel` and a `bias` that fuse the
    streams' predictions in place of their mean.

    >>> head, features = Head(num_classes=6, network="tcn"), jnp.ones((2, 5, 512))
    >>> jax.eval_shape(head.init_with_output, jax.random.key(0), features)[0].shape
    (2, 5, 6)

    Attributes:
        num_classes: Classes, with background as the last.
        network: "bilstm", "forward_lstm", "backward_lstm", "tcn", "bilstm_tcn", "none",
            "max_pool", or a module of your own: its class, an instance or its import path.
        projection: Values that the features are projected to.
        hidden: The LSTM's units in each direction, or the TCN's channels.
        tcn_stages: Stages of the TCN.
        tcn_layers: Layers in each of them.
        num_streams: For late fusion: the features are this many equal parts, each with a
            projection and a network of its own.
        outputs: "exclusive" logits are for a softmax, and "independent" ones for a sigmoid. "clip"
            is like the first, but never background.
        dropout_rate: Before and after the projection. The TCN has dropout of its own besides.
        precision: Of matrix products, as for `jax.default_matmul_precision`. Default: the caller's.
    """

    num_classes: int
    network: NetworkChoice = "bilstm"
    projection: int = 200
    hidden: int = 60
    tcn_stages: int = 3
    tcn_layers: int = 6
    num_streams: int = 1
    outputs: str = "exclusive"
    dropout_rate: float = 0.0
    precision: str | None = None

    def setup(self) -> None:
        if self.outputs not in OUTPUTS:
            raise InputError(f"outputs is {self.outputs!r}, but takes {', '.join(OUTPUTS)}.")
        fields: dict[str, Any] = {
            "num_classes": self.num_classes,
            "classes": self.num_classes,
            "hidden": self.hidden,
            "stages": self.tcn_stages,
            "layers": self.tcn_layers,
        }
        streams = range(self.num_streams)
        self.projections = [nn.Dense(self.projection) for _ in streams]
        self.temporal = [build_network(self.network, TEMPORAL, **fields) for _ in streams]
        self.input_dropout = Dropout(self.dropout_rate)
        self.projection_dropout = Dropout(self.dropout_rate)

    def __call__(
        self,
        features: Sequences,
        mask: Mask | None = None,
        *,
        train: bool = False,
        keys: Keys | None = None,
    ) -> Logits:
        """Each chunk's logits, as (batch, time, num_classes).

        Args:
            features: (batch, time, width).
            mask: (batch, time), false on padding. Default: no padding.
            train: Whether dropout is applied.
            keys: A random key for each example. Default: from Flax's "dropout" stream.
        """
        projected = self.project(features, train=train, keys=keys)
        return self.classify(projected, mask, train=train, keys=keys)

    def branch_logits(
        self,
        features: Sequences,
        mask: Mask | None = None,
        *,
        train: bool = False,
        keys: Keys | None = None,
    ) -> BranchLogits:
        """The logits of each direction, stage and stream, which training gives a loss each."""
        projected = self.project(features, train=train, keys=keys)
        return jnp.concatenate(self._branches(projected, mask, train, keys))

    def project(
        self,
        features: Float[Array, "*time width"],
        *,
        train: bool = False,
        keys: Keys | None = None,
    ) -> Float[Array, "*time _"]:
        """The first half of a call, which takes each chunk by itself."""
        if self.has_variable("scaling", "mean"):
            scaling = self.variables["scaling"]
            features = (features - scaling["mean"]) / scaling["std"]
        features = self.input_dropout(features, train=train, keys=keys)
        parts = jnp.split(features, self.num_streams, -1)
        with matmul_precision(self.precision):
            projected = [
                nn.relu(layer(x)) for layer, x in zip(self.projections, parts, strict=True)
            ]
        return self.projection_dropout(jnp.concatenate(projected, -1), train=train, keys=keys)

    def classify(
        self,
        projected: Sequences,
        mask: Mask | None = None,
        *,
        train: bool = False,
        keys: Keys | None = None,
    ) -> Logits:
        """The second half of a call, from what `project` gives."""
        return self._fuse(self.stream_logits(projected, mask, train=train, keys=keys))

    def stream_logits(
        self,
        projected: Sequences,
        mask: Mask | None = None,
        *,
        train: bool = False,
        keys: Keys | None = None,
    ) -> StreamLogits:
        """Each stream's logits before late fusion, from what `project` gives."""
        branches = self._branches(projected, mask, train, keys)
        predicting = getattr(self.temporal[0], "predicting", TemporalNetwork.predicting)
        return jnp.stack([mean_prediction(logits[predicting], self.outputs) for logits in branches])

    def step(self, carry: list | None, features: Sequences) -> tuple[list, Logits]:
        """Go on with the next chunks of a video, if the network is "forward_lstm" or "none".

        Args:
            carry: What the last call returned, or None at the video's start.
            features: (batch, time, width).

        Returns:
            The carry for the next call, and these chunks' logits.
        """
        parts = jnp.split(self.project(features), self.num_streams, -1)
        carries = carry or [None] * self.num_streams
        with matmul_precision(self.precision):
            steps = [
                network.step(state, part)
                for network, state, part in zip(self.temporal, carries, parts, strict=True)
            ]
        return [state for state, _ in steps], self._fuse(jnp.stack([logits for _, logits in steps]))

    @property
    def has_user_code(self) -> bool:
        """Whether the temporal network is a user's own."""
        return not is_built_in(self.network, TEMPORAL)

    def _branches(
        self, projected: Sequences, mask: Mask | None, train: bool, keys: Keys | None
    ) -> list[BranchLogits]:
        """For each stream, the logits of its network's branches."""
        mask = checked_mask(mask, projected.shape)
        parts = jnp.split(projected, self.num_streams, -1)
        with matmul_precision(self.precision):
            return [
                self._apply_network(network, part, mask, train, keys)
                for network, part in zip(self.temporal, parts, strict=True)
            ]

    def _apply_network(
        self, network: nn.Module, inputs: Sequences, mask: Mask, train: bool, keys: Keys | None
    ) -> BranchLogits:
        """A user's network takes a flag, or else a third argument: keys in training, or None."""
        if isinstance(network, TemporalNetwork):
            logits = network.branch_logits(inputs, mask, train=train, keys=keys)
        elif flag := training_flag(network, train):
            logits = network(inputs, mask, **flag)
        else:
            if train and keys is None:
                keys = jax.random.split(self.make_rng("dropout"), len(inputs))
            logits = network(inputs, mask, keys if train else None)
        expected = (*mask.shape, self.num_classes)
        if logits.shape[-3:] != expected:
            raise InputError(
                f"{type(network).__name__} gives logits of shape {logits.shape}, but (batch, time, "
                f"classes) is {expected} here. Background is one of the classes."
            )
        return logits.reshape(-1, *expected)

    def _fuse(self, logits: StreamLogits) -> Logits:
        if not self.has_variable("svm", "kernel"):
            return mean_prediction(logits, self.outputs)
        svm = self.variables["svm"]
        with matmul_precision(self.precision):
            margins = svm_inputs(logits, self.outputs) @ svm["kernel"] + svm["bias"]
        return rule_out_background(SVM_SHARPNESS * margins, self.outputs)


def svm_inputs(
    logits: Float[Array | np.ndarray, "streams *time classes"], outputs: str
) -> Float[Array, "*time _"]:
    """The streams' probabilities, each scaled to unit length, side by side."""
    scores = probabilities(jnp.asarray(logits), outputs)
    return jnp.concatenate(scores / (jnp.linalg.norm(scores, axis=-1, keepdims=True) + 1e-9), -1)
