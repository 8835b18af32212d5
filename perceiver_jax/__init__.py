"""The Perceiver, its modalities, and a converter for Hugging Face's checkpoints."""

from perceiver_jax.audio import MelSpectrogram, RawAudio
from perceiver_jax.baselines import OnGrid, PlainTransformer
from perceiver_jax.converting.converter import convert, from_pretrained
from perceiver_jax.cross_attention import CrossAttention
from perceiver_jax.fast_cross_attention import FastCrossAttention
from perceiver_jax.fusion import AudioAndVideo, Fusion
from perceiver_jax.modalities import Modality, Patches, Points, Shuffled
from perceiver_jax.model import Perceiver
from perceiver_jax.tokens import Tokens

__all__ = [
    "AudioAndVideo",
    "CrossAttention",
    "FastCrossAttention",
    "Fusion",
    "MelSpectrogram",
    "Modality",
    "OnGrid",
    "Patches",
    "Perceiver",
    "PlainTransformer",
    "Points",
    "RawAudio",
    "Shuffled",
    "Tokens",
    "convert",
    "from_pretrained",
]
