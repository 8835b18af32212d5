"""Reads the official state dictionary. The image model has the same names, and none for time."""

import math

from morphmlp_jax.sizes import CHUNK_LENGTHS
from vidjax.converting.containers import Container
from vidjax.converting.family import Layout
from vidjax.converting.ledger import Ledger
from vidjax.converting.naming import (
    describe_head,
    stack_blocks,
    torch_batch_norm,
    torch_dense,
    torch_kernel,
    torch_norm,
    under,
)
from vidjax.converting.source import Source
from vidjax.data.inputs.images import IMAGENET_MEAN, IMAGENET_STD
from vidjax.errors import UserError
from vidjax.model.blueprint import Weights

STEM_KERNEL = "backbone/embeddings/0/conv1/kernel"
VIDEO_MEAN = (0.45, 0.45, 0.45)
VIDEO_STD = (0.225, 0.225, 0.225)


def _read(ledger: Ledger, container: Container) -> Source:
    """The settings hold what the tensors show, which is neither the frame count nor the chunk lengths."""
    has_time = bool(ledger.find(r".*\.(t_fc|t_norm1)\..*"))
    weights: Weights = {}
    depths = []
    widths = []
    mlp_ratios = []
    for stage in range(4):
        weights |= under(
            f"embeddings/{stage}", _embedding(ledger, f"patch_embed{stage + 1}", is_stem=not stage)
        )
        numbers = [int(match[1]) for match in ledger.find(rf"blocks{stage + 1}\.(\d+)\..*")]
        blocks = [
            block_weights(ledger, f"blocks{stage + 1}.{number}.", is_last=stage == 3, has_time=has_time)
            for number in range(max(numbers, default=0) + 1)
        ]
        if any(block[name].shape != array.shape for block in blocks for name, array in blocks[0].items()):
            raise UserError(
                f"In the checkpoint {container.name}, the blocks of stage {stage + 1} differ in shape."
            )
        weights |= under(f"stages/{stage}", stack_blocks(blocks))
        depths.append(len(blocks))
        widths.append(len(blocks[0]["mlp_norm/scale"]))
        mlp_ratios.append(_ratio(len(blocks[0]["mlp/hidden/bias"]), widths[-1]))
    weights = under("backbone", weights | under("norm", torch_norm(ledger, "norm")))
    if "head.weight" in ledger:
        weights |= under("head", torch_dense(ledger, "head"))

    settings = {
        "depths": tuple(depths),
        "widths": tuple(widths),
        "mlp_ratio": mlp_ratios[0] if len(set(mlp_ratios)) == 1 else tuple(mlp_ratios),
    }
    # A file without temporal layers was trained on ImageNet, but the video recipe goes on with its own range.
    source = Source(container.name, weights, settings, is_image=len(weights[STEM_KERNEL]) == 1)
    source.guesses["chunk_lengths"] = CHUNK_LENGTHS
    source.mean = IMAGENET_MEAN if source.is_image else VIDEO_MEAN
    source.std = IMAGENET_STD if source.is_image else VIDEO_STD
    if source.is_image:
        source.assumed.append("ImageNet's pixel mean and deviation")
    describe_head(source, container.config)
    return source


OFFICIAL = Layout(r"patch_embed1\.proj1\.weight", _read)


def _ratio(hidden_width: int, width: int) -> float:
    return hidden_width / width if hidden_width % width else hidden_width // width


def block_weights(ledger: Ledger, prefix: str, *, is_last: bool, has_time: bool) -> Weights:
    weights = {
        **under("spatial_norm", torch_norm(ledger, f"{prefix}norm1")),
        **under("spatial", spatial_weights(ledger, f"{prefix}fc.", is_last=is_last)),
        **under("mlp_norm", torch_norm(ledger, f"{prefix}norm2")),
        **under("mlp", _mlp(ledger, f"{prefix}mlp")),
    }
    if has_time:
        weights |= under("temporal_norm", torch_norm(ledger, f"{prefix}t_norm1"))
        weights |= under("temporal", temporal_weights(ledger, f"{prefix}t_fc."))
    return weights


def spatial_weights(ledger: Ledger, prefix: str, *, is_last: bool) -> Weights:
    branches = {"strided": "h"} if is_last else {"vertical": "h", "horizontal": "w"}
    weights = under("gate", _mlp(ledger, f"{prefix}reweight")) | under(
        "out", torch_dense(ledger, f"{prefix}proj")
    )
    for branch, letter in (branches | {"channel": "c"}).items():
        weights |= under(f"branches/{branch}", torch_dense(ledger, f"{prefix}mlp_{letter}"))
    return weights


def temporal_weights(ledger: Ledger, prefix: str) -> Weights:
    return under("mlp_t", torch_dense(ledger, f"{prefix}mlp_t")) | under(
        "out", torch_dense(ledger, f"{prefix}proj")
    )


def _mlp(ledger: Ledger, name: str) -> Weights:
    return under("hidden", torch_dense(ledger, f"{name}.fc1")) | under(
        "out", torch_dense(ledger, f"{name}.fc2")
    )


def _embedding(ledger: Ledger, name: str, *, is_stem: bool) -> Weights:
    weights: Weights = {}
    for number in ("1", "2") if is_stem else ("",):
        kernel = torch_kernel(ledger, f"{name}.proj{number}")
        kernel = kernel.reshape(math.prod(kernel.shape[:-4]), *kernel.shape[-4:])
        weights |= under(
            f"conv{number}", {"kernel": kernel, "bias": ledger.take(f"{name}.proj{number}.bias")}
        )
        weights |= under(
            f"norm{number}", (torch_batch_norm if is_stem else torch_norm)(ledger, f"{name}.norm{number}")
        )
    return weights
