"""Recognises a checkpoint's layout, and refuses what ViViT cannot represent exactly."""

import dataclasses

from flax import nnx

from vidjax.checkpoints.saved_model import is_vidjax_model
from vidjax.converting.containers import read_container
from vidjax.converting.ledger import Ledger
from vidjax.converting.own_models import read_own
from vidjax.errors import UserError, listing
from vidjax.storage import Path, PathLike, as_path
from vivit_jax.converting.flax_layouts import is_flax_layout, read_flax_layout
from vivit_jax.converting.source import Source
from vivit_jax.converting.torch_layouts import is_torch_layout, read_torch_layout
from vivit_jax.model import ViViT

_UNSUPPORTED = {
    "layer scale": r"(ls[12]\.gamma|layer_scale[12]\..*|gamma_[12]|lambda_[12])",
    "register tokens": r"(reg_token|register_tokens)",
    "a distillation token": r"(dist_token|distillation_token)",
    "a norm before the first block": r"(norm_pre|pre_layrnorm|pre_layernorm)\.weight",
    "a norm after pooling": r"fc_norm\.weight",
    "query and key norms": r"[qk]_norm\.weight",
    "relative position biases": r"(rel_pos.*|relative_position.*)",
    "attention pooling": r"(attn_pool\..*|MAPHead_0/.*)",
    "a convolutional stem": r"(patch_embed\.backbone\..*|conv_root/.*)",
}


def read_source(source: PathLike) -> Source:
    if is_vidjax_model(path := as_path(source)):
        return _read_own(path)
    container = read_container(source)
    ledger = Ledger(container.name, container.tensors)
    found = {feature: ledger.find(rf"(.*[./])?{pattern}") for feature, pattern in _UNSUPPORTED.items()}
    if features := [f"{feature} ({matches[0][0]})" for feature, matches in found.items() if matches]:
        raise UserError(
            f"The checkpoint {container.name} has {' and '.join(features)}, which ViViT cannot represent. "
            f"Use a plain ViT, such as google/vit-base-patch16-224."
        )
    try:
        if is_flax_layout(ledger):
            result = read_flax_layout(ledger)
        elif is_torch_layout(ledger):
            result = read_torch_layout(ledger, container)
        else:
            raise UserError(
                f"The checkpoint {container.name} is not a ViT or a ViViT. It holds: "
                f"{listing(container.tensors, 3) or 'nothing'}."
            )
    except UserError:
        raise
    except ValueError as error:  # From NumPy, when tensors that belong together differ in shape.
        raise UserError(
            f"The tensors of the checkpoint {container.name} do not fit together: {error}."
        ) from error
    ledger.close()
    return dataclasses.replace(result, dropped=ledger.dropped)


def _read_own(path: Path) -> Source:
    own = read_own(path, ViViT)
    model = nnx.eval_shape(lambda: own.backbone.build(rngs=nnx.Rngs(0)))
    settings = {
        **dataclasses.asdict(model.shape),
        "input_shape": model.input_shape,
        "variant": model.variant,
        "pooling": model.pooling,
        "attention_order": model.attention_order,
        "embedding": "tubelet" if model.frames is None else "uniform_frames",
        "temporal_depth": model.temporal_encoder.blocks.depth if model.temporal_encoder else 0,
    }
    return Source(
        str(path),
        own.weights,
        settings,
        is_image=False,
        class_names=own.class_names,
        mean=own.mean,
        std=own.std,
        history=own.history,
        task=own.task,
    )
