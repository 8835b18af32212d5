"""Three small ViViTs that between them have every part of `vivit_jax.image_parts`."""

import jax.numpy as jnp
from flax import nnx

import vivit_jax
from vidjax.model.blueprint import Blueprint
from vidjax.model.calls import Call

CLIP_SHAPE = (4, 16, 16, 3)  # 128 patches, enough for a GPU's fused attention.
_SIZES = {"width": 64, "depth": 1, "num_heads": 2, "mlp_width": 64, "tubelet_size": (2, 2, 2)}
_PARTS = {
    "dino": {
        "block": Call(vivit_jax.LayerScaleBlock, {"mlp": vivit_jax.GatedMlp}),
        "attention": vivit_jax.SpatialRotaryAttention,
        "positions": vivit_jax.TimePositions,
        "before_blocks": vivit_jax.Registers,
        "pooling": vivit_jax.ClassAndMeanPool,
    },
    "clip": {
        "block": Call(vivit_jax.Block, {"mlp": vivit_jax.ActivationMlp}),
        "before_blocks": vivit_jax.NormBeforeBlocks,
        "pooling": vivit_jax.PatchPool,
    },
    "siglip": {"pooling": vivit_jax.LatentAttentionPool},
}


class _Models(nnx.Module):
    def __init__(self, rngs):
        for name, parts in _PARTS.items():
            setattr(self, name, vivit_jax.ViViT(input_shape=CLIP_SHAPE, **_SIZES, **parts, rngs=rngs))


blueprint = Blueprint(_Models)


def features(weights, clips):
    models = blueprint.assemble(weights)
    return jnp.concatenate([getattr(models, name)(clips) for name in _PARTS], axis=-1)
