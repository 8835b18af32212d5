"""Classes of the kind that a user writes, for runs to name."""

from typing import Any

import jax.numpy as jnp
from flax import nnx

from vidjax.tasks import Classification
from vivit_jax import ViViT


class ScaledViViT(ViViT):
    def __init__(self, *, initial_scale: float = 1.0, **arguments: Any):
        super().__init__(**arguments)
        self.scale = nnx.Param(jnp.full(self.width, initial_scale))

    def __call__(self, clips, *, key=None):
        return self.scale[...] * super().__call__(clips, key=key)


class ViViTWithoutEmbeddingBias(ViViT):
    def __init__(self, **arguments: Any):
        super().__init__(**arguments)
        del self.embedding.bias


class OwnTask(Classification):
    pass
