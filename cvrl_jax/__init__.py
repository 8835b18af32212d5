"""CVRL: contrastive pretraining on unlabelled video, with the R3D backbone and its converters."""

from cvrl_jax.converting.converter import convert, from_pretrained
from cvrl_jax.loss import info_nce
from cvrl_jax.model import R3D
from cvrl_jax.pair_augment import PairAugment
from cvrl_jax.pairs import ClipPairs
from cvrl_jax.task import Contrastive

__all__ = ["R3D", "ClipPairs", "Contrastive", "PairAugment", "convert", "from_pretrained", "info_nce"]
