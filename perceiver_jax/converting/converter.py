"""Starts a Perceiver from one of Hugging Face's image classifiers, or from one of our own."""

from collections.abc import Collection
from typing import Any

from perceiver_jax.converting.transformers_layout import TRANSFORMERS
from perceiver_jax.model import Perceiver
from vidjax.converting.containers import Container
from vidjax.converting.family import Family, holding
from vidjax.converting.pipeline import fit, load_module
from vidjax.converting.pretrained import Pretrained
from vidjax.converting.source import Source
from vidjax.errors import UserError
from vidjax.model.blueprint import Weights
from vidjax.model.calls import Call
from vidjax.storage import PathLike


class PerceiverFamily(Family, backbone=Perceiver):
    layouts = (TRANSFORMERS,)
    fixed = ("num_latents", "width", "tower_depth", "num_heads", "cross_heads", "cross_width", "widening")

    def unrecognised(self, container: Container) -> UserError:
        return UserError(
            f"The checkpoint {container.name} is not a Perceiver image classifier. {holding(container)}"
        )

    def resize(self, source: Source, backbone: Call, shapes: Weights, *, for_training: bool) -> None:
        """Nothing is resized. Fourier features fit any shape, but mean something else on another grid."""
        shape = backbone.arguments["input_shape"]
        if shape != source.trained_shape and not for_training:
            raise UserError(
                f"The checkpoint {source.name} takes inputs of shape {source.trained_shape}, but the "
                f"config's are {shape}."
            )


def from_pretrained(
    source: PathLike,
    *,
    num_classes: int | None = None,
    decoder_residual: bool | None = None,
    checkpoint: str | int | None = None,
    trusted_modules: Collection[str] = (),
) -> Any:
    """A float32 module in evaluation mode, from a normalised batch such as [B, 224, 224, 3] to logits.

    `num_classes` replaces the head with a new one. See `convert` for the rest.
    """
    arguments = {"decoder_residual": decoder_residual}
    return load_module(
        source,
        Perceiver,
        arguments,
        PerceiverFamily(),
        num_classes=num_classes,
        checkpoint=checkpoint,
        trusted=trusted_modules,
    )


def convert(
    *,
    backbone: Call,
    for_training: bool,
    source: str | None = None,
    decoder_residual: bool | None = None,
    checkpoint: str | int | None = None,
    trusted_modules: Collection[str] = (),
) -> Pretrained:
    """Fits a checkpoint to `backbone`. This is a config's `init`; see `start_from` for the rest.

    Args:
        source: a file, folder or Hub name of a Fourier or learned-position classifier, or one of our own.
        decoder_residual: unset, as Hugging Face computes it. The official learned-position model has False.
    """
    if decoder_residual is not None:
        backbone = backbone.choosing(decoder_residual=decoder_residual)
    family = PerceiverFamily()
    return fit(
        source, backbone, family, for_training=for_training, checkpoint=checkpoint, trusted=trusted_modules
    )
