"""Layer scale: Touvron et al., "Going deeper with Image Transformers", 2021."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from vidjax.layers import Noise, TransformerShape
from vivit_jax.block import Block


class LayerScaleBlock(Block):
    """Multiplies each branch's update by a learned vector, as DeiT III, DINOv2 and DINOv3 do.

    Args:
        initial: the scale of a block that starts fresh.
    """

    def __init__(self, *, initial: float = 1.0, shape: TransformerShape, **given: Any):
        super().__init__(shape=shape, **given)
        self.scales = nnx.Dict(
            {name: nnx.Param(jnp.full(shape.width, initial, jnp.float32)) for name in self.branch_names}
        )

    def update(self, name: str, tokens: jax.Array, noise: Noise) -> jax.Array:
        return self.scales[name][...].astype(tokens.dtype) * super().update(name, tokens, noise)
