"""The streams: one CNN for each view, and their features joined."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from msbrnn_jax.config import STREAMS
from msbrnn_jax.errors import InputError
from msbrnn_jax.models.backbones import BACKBONES
from msbrnn_jax.models.plugins import NetworkChoice, build_network, is_built_in, training_flag
from msbrnn_jax.motion.views import Views, is_motion
from msbrnn_jax.runtime.devices import matmul_precision

# The preprocessing that both ImageNet backbones were trained with.
IMAGENET_MEAN = 255 * np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_STD = 255 * np.array([0.229, 0.224, 0.225], np.float32)
MOTION_UNITS_PER_VIEW = 200


def standardise(view: Float[Array, "batch size size channels"], stream: str) -> Array:
    """Scale a view for its CNN. Long motion is compressed: one setting suits lips and limbs."""
    if is_motion(stream):
        units = view * (MOTION_UNITS_PER_VIEW / view.shape[1])
        return units * lax.rsqrt(1 + abs(units))
    return (view - IMAGENET_MEAN) / IMAGENET_STD


def motion_columns(streams: tuple[str, ...], width: int) -> Bool[np.ndarray, " width"]:
    """Which of some streams' joined features come from the motion streams."""
    return np.repeat([is_motion(stream) for stream in streams], width // len(streams))


class FourStreamCNN(nn.Module):
    """A CNN for each view of a chunk, with their features side by side.

    >>> import jax
    >>> from msbrnn_jax.motion import ViewMaker
    >>> views = jax.eval_shape(ViewMaker(), jnp.zeros((12, 48, 64, 3)))
    >>> jax.eval_shape(FourStreamCNN().init_with_output, jax.random.key(0), views)[0].shape
    (2, 512)

    Attributes:
        backbone: "small", "resnet18", "vgg16", "histograms", or a module of your own that maps
            (images, train) to (batch, features): its class, an instance or its import path.
        streams: The views that it looks at, in the order of their features.
        share_weights: One CNN serves both colour streams, and one both motion streams. Frozen
            streams do so, since they would be copies.
        dtype: The type that the CNNs compute in. Parameters and features are float32.
        precision: Of matrix products, as for `jax.default_matmul_precision`. Default: the caller's.
        axis_name: The axis of `pmap` or `vmap` that batch norm averages over.
        rematerialise: Compute activations again in the backward pass, to need less memory.
    """

    backbone: NetworkChoice = "small"
    streams: tuple[str, ...] = STREAMS
    share_weights: bool = False
    dtype: Any = jnp.float32
    precision: str | None = None
    axis_name: str | None = None
    rematerialise: bool = False

    @nn.compact
    def __call__(self, views: Views, *, train: bool = False) -> Float[Array, "*chunks features"]:
        """Each chunk's features, as (..., features).

        Args:
            views: For each stream, (..., size, size, channels), as a `ViewMaker` gives them.
            train: Whether batch norm uses this batch, and updates the "batch_stats" collection.
        """
        if not isinstance(views, dict) or set(self.streams) - views.keys():
            raise InputError(
                f"FourStreamCNN takes a dict with a view for each of {', '.join(self.streams)}: "
                "make them from frames with msbrnn_jax.motion.ViewMaker."
            )
        options = {"axis_name": self.axis_name, "rematerialise": self.rematerialise}
        networks = {
            name: build_network(self.backbone, BACKBONES, name, **options)
            for name in dict.fromkeys(map(self.network_name, self.streams))
        }
        features = []
        for stream in self.streams:
            view = jnp.asarray(views[stream], jnp.float32)
            images = standardise(view.reshape(-1, *view.shape[-3:]), stream).astype(self.dtype)
            with matmul_precision(self.precision):
                vectors = _apply_backbone(networks[self.network_name(stream)], images, train)
            features.append(vectors.astype(jnp.float32).reshape(*view.shape[:-3], -1))
        return jnp.concatenate(features, -1)

    @nn.nowrap
    def network_name(self, stream: str) -> str:
        """The name under which a stream's variables are kept."""
        if not self.share_weights:
            return stream
        return "motion" if is_motion(stream) else "rgb"

    @property
    def has_user_code(self) -> bool:
        """Whether the backbone is a user's own."""
        return not is_built_in(self.backbone, BACKBONES)


def _apply_backbone(backbone: nn.Module, images: Array, train: bool) -> Array:
    """The flag goes by its name if that is a usual one, or else as the second argument."""
    if flag := training_flag(backbone, train):
        return backbone(images, **flag)
    return backbone(images, train)
