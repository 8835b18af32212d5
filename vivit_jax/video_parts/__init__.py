"""The parts that pretrained video transformers need. `vivit_jax` exports each name in `__all__`."""

from vivit_jax.video_parts.attentive_pool import AttentivePool
from vivit_jax.video_parts.pooling import FirstPatchPool, MeanThenNormPool
from vivit_jax.video_parts.rotary import VideoRotaryAttention
from vivit_jax.video_parts.sine_positions import FlatSinePositions

__all__ = [
    "AttentivePool",
    "FirstPatchPool",
    "FlatSinePositions",
    "MeanThenNormPool",
    "VideoRotaryAttention",
]
