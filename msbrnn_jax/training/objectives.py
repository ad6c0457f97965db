"""The networks that are trained. Each maps (inputs, real, keys) to logits for every chunk."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Bool, Float, Int

from msbrnn_jax.config import Augment
from msbrnn_jax.models.heads import Head, Keys, Logits, dropout
from msbrnn_jax.models.streams import Streams
from msbrnn_jax.motion.views import Views
from msbrnn_jax.training.augment import augment

Real = Bool[Array, "batch time"]


class ChunkClassifier(nn.Module):
    """Classifies each chunk by itself. It only serves to train a stream, and is then dropped."""

    classes: int
    dropout_rate: float

    @nn.compact
    def __call__(
        self, features: Float[Array, "batch time width"], real: Real, keys: Keys
    ) -> Logits:
        layer = nn.Dense(self.classes, kernel_init=nn.initializers.normal(0.001))
        return layer(dropout(features, keys, self.dropout_rate, use=0))[None]


class OnViews(nn.Module):
    """Streams and a head, trained together on augmented views."""

    streams: Streams
    head: Head | ChunkClassifier
    augmentation: Augment

    def __call__(self, views: Views, real: Real, keys: Keys) -> Logits:
        changed = jax.vmap(lambda window, key: augment(window, key, self.augmentation))(views, keys)
        return self.head(self.streams(changed, training=True), real, keys)


def summed_loss(logits: Logits, targets: Int[Array, "batch time"], real: Real) -> Float[Array, ""]:
    """Cross-entropy: the sum over real chunks, of the mean over the network's outputs."""
    wanted = jax.nn.one_hot(targets, logits.shape[-1])
    return jnp.where(real, optax.softmax_cross_entropy(logits, wanted).mean(0), 0).sum()
