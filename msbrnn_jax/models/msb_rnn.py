"""The whole MSB-RNN (Singh et al., CVPR 2016): from frames to each chunk's logits."""

import dataclasses
import math
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Real, UInt8

from msbrnn_jax.config import Direction, Encoding, FlowPreset
from msbrnn_jax.errors import InputError
from msbrnn_jax.models.heads import Head
from msbrnn_jax.models.layers import Dropout
from msbrnn_jax.models.plugins import NetworkChoice
from msbrnn_jax.models.streams import FourStreamCNN, motion_columns
from msbrnn_jax.models.types import BranchLogits, Keys, Logits, Mask, Sequences
from msbrnn_jax.motion.views import ViewMaker, Views

Frames = Real[Array | np.ndarray, "..."]  # (batch, frames, height, width, 3), which `views` checks.


class MSBRNN(nn.Module):
    """A `ViewMaker`, a `FourStreamCNN` and a `Head`, one after the other.

    Its variables are those of the last two, under "streams" and "head". Each field is described
    where it is used, under the same name but for these:

    Attributes:
        head: The head's `network`.
        late_fusion: Give each stream its own projection and network, and average their predictions.
        colour_dropout_rate: The share of training examples whose colour streams give only zeros,
            so that the head also learns to do with motion alone.
    """

    num_classes: int
    # The CNNs.
    backbone: NetworkChoice = FourStreamCNN.backbone
    streams: tuple[str, ...] = ViewMaker.streams
    share_weights: bool = FourStreamCNN.share_weights
    # The head.
    head: NetworkChoice = Head.network
    projection: int = Head.projection
    hidden: int = Head.hidden
    tcn_stages: int = Head.tcn_stages
    tcn_layers: int = Head.tcn_layers
    late_fusion: bool = False
    outputs: str = Head.outputs
    dropout_rate: float = Head.dropout_rate
    colour_dropout_rate: float = 0.0
    # The views.
    image_size: int = ViewMaker.image_size
    stride: int = ViewMaker.stride
    span: int = ViewMaker.span
    frame_size: tuple[int, int] | None = ViewMaker.frame_size
    flow_preset: FlowPreset = ViewMaker.flow_preset
    encoding: Encoding = ViewMaker.encoding
    direction: Direction = ViewMaker.direction
    subtract_mean: bool = ViewMaker.subtract_mean
    box_size: float = ViewMaker.box_size
    memory_chunks: float = ViewMaker.memory_chunks
    region: tuple[float, float, float, float] | None = ViewMaker.region
    # The arithmetic.
    dtype: Any = FourStreamCNN.dtype
    precision: str | None = None
    axis_name: str | None = FourStreamCNN.axis_name
    rematerialise: bool = FourStreamCNN.rematerialise

    def __post_init__(self) -> None:
        # Flax would adopt an instance under the field's name, which the whole head has.
        if isinstance(self.head, nn.Module):
            instance = self.head
            object.__setattr__(self, "head", lambda name: instance.copy(name=name))
        # Compiled functions are looked up by these, so lists will not do.
        for name in ("streams", "frame_size", "region"):
            if isinstance(value := getattr(self, name), list):
                object.__setattr__(self, name, tuple(value))
        super().__post_init__()

    def __call__(
        self,
        frames: Frames,
        mask: Mask | None = None,
        *,
        train: bool = False,
        keys: Keys | None = None,
        boxes: Float[Array | np.ndarray, "..."] | None = None,
        luma: UInt8[Array | np.ndarray, "..."] | None = None,
    ) -> Logits:
        """Each chunk's logits. Chunk n is centred on frame n * stride.

        Args:
            frames: (batch, frames, height, width, 3): RGB from 0 to 255, as integers or floats.
                Gradients reach them through the colour streams, and not through the flow.
            mask: (batch, chunks), false on padding. Default: no padding. Batch norm in training
                counts padded chunks too, so pad by repeating the last frame.
            train: Whether dropout is applied, and batch norm uses this batch. That needs
                `mutable=["batch_stats"]` and, with dropout, `keys` or a "dropout" stream.
            keys: A random key for each example, so that splitting a batch changes nothing.
            boxes: (batch, chunks, 4) in place of the tracker's: left, top, width and height, as
                shares of the frame. They are cut to it.
            luma: (batch, frames, height, width): the brightness that flow is computed on, at the
                working size. Default: from the frames.

        Returns:
            (batch, ceil(frames / stride), num_classes), with background last. Their softmax, or
            their sigmoid if `outputs` is "independent", is the mean prediction of the branches.
        """
        return self.from_views(self.views(frames, boxes, luma), mask, train=train, keys=keys)

    @nn.nowrap
    def views(
        self,
        frames: Frames,
        boxes: Float[Array | np.ndarray, "..."] | None = None,
        luma: UInt8[Array | np.ndarray, "..."] | None = None,
    ) -> Views:
        """The first half of a call. It needs no variables, so it can be done once for many epochs.

        Returns:
            For each stream, (batch, chunks, image_size, image_size, channels).
        """
        if isinstance(frames, dict):
            raise InputError('These are views, not frames: apply them with method="from_views".')
        if frames.ndim != 5 or frames.shape[-1] != 3 or not frames.size:
            hint = " For one clip, give frames[None]." if frames.ndim == 4 else ""
            raise InputError(
                f"Frames must be (batch, frames, height, width, 3), not {frames.shape}.{hint}"
            )
        view_maker = self.view_maker()
        batch, count = frames.shape[:2]
        expected_shapes = {
            "boxes": (boxes, (batch, math.ceil(count / self.stride), 4)),
            "luma": (luma, (batch, count, *(self.frame_size or frames.shape[2:4]))),
        }
        for name, (array, shape) in expected_shapes.items():
            if array is not None and array.shape != shape:
                raise InputError(f"For these frames, {name} must be {shape}, not {array.shape}.")
        return view_maker.over_batch(frames, luma, boxes)

    @nn.compact
    def from_views(
        self,
        views: Views,
        mask: Mask | None = None,
        *,
        train: bool = False,
        keys: Keys | None = None,
    ) -> Logits:
        """The second half of a call, from what `views` gives."""
        features = self._features(views, train, keys)
        return self.make_head(name="head")(features, mask, train=train, keys=keys)

    @nn.compact
    def branch_logits(
        self,
        views: Views,
        mask: Mask | None = None,
        *,
        train: bool = False,
        keys: Keys | None = None,
    ) -> BranchLogits:
        """`from_views` with each direction, stage and stream apart, which training gives a loss."""
        features = self._features(views, train, keys)
        return self.make_head(name="head").branch_logits(features, mask, train=train, keys=keys)

    @nn.nowrap
    def view_maker(self) -> ViewMaker:
        """The part before the CNNs, by itself."""
        return ViewMaker(**self._fields_of(ViewMaker))

    @nn.nowrap
    def make_cnn(self, name: str | None = None) -> FourStreamCNN:
        """The CNNs, by themselves."""
        return FourStreamCNN(**self._fields_of(FourStreamCNN), name=name)

    @nn.nowrap
    def make_head(self, name: str | None = None) -> Head:
        """The head, by itself."""
        num_streams = len(self.streams) if self.late_fusion else 1
        return Head(**self._fields_of(Head), network=self.head, num_streams=num_streams, name=name)

    @nn.nowrap
    def _features(self, views: Views, train: bool, keys: Keys | None) -> Sequences:
        features = self.make_cnn(name="streams")(views, train=train)
        if not (train and self.colour_dropout_rate):
            return features
        dropout = Dropout(self.colour_dropout_rate, name="colour_dropout")
        has_colour = dropout(jnp.ones((len(features), 1, 1)), train=True, keys=keys) > 0
        kept = has_colour | motion_columns(self.streams, features.shape[-1])
        return jnp.where(kept, features, 0)

    @nn.nowrap
    def _fields_of(self, part: Any) -> dict[str, Any]:
        """This module's values for the fields that a part has too."""
        ours = {field.name for field in dataclasses.fields(self)} - {"parent", "name"}
        shared = ours & {field.name for field in dataclasses.fields(part)}
        return {name: getattr(self, name) for name in shared}
