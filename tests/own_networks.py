"""Networks as a user would write them, to plug in by import path."""

import flax.linen as nn


class Pooling(nn.Module):
    @nn.compact
    def __call__(self, images, training):
        x = nn.relu(nn.Dense(8)(nn.avg_pool(images, (8, 8), (8, 8))))
        return nn.Dropout(0.1, deterministic=not training)(x.reshape(len(x), -1))


class Smoothing(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, inputs, real, keys):
        return nn.Conv(self.classes, (3,))(inputs * real[..., None])
