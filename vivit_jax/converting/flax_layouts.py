"""The key layouts of Google's ViT, big_vision and Scenic."""

from vidjax.converting.containers import Container
from vidjax.converting.family import Layout
from vidjax.converting.ledger import Ledger
from vidjax.converting.naming import fuse, under
from vidjax.converting.source import Source
from vidjax.errors import UserError
from vidjax.model.blueprint import Weights
from vivit_jax.converting.source import (
    ENCODER,
    KERNEL,
    TEMPORAL_ENCODER,
    check_plain,
    encoder_weights,
    is_square,
    sizes_of,
)


def _read(ledger: Ledger, container: Container) -> Source:
    check_plain(ledger)
    head_counts = {
        ledger.remaining[match[0]].shape[0] for match in ledger.find(r".*Attention_\w+/query/bias")
    }
    if len(head_counts) != 1:
        raise UserError(
            f"The checkpoint {ledger.source} must use one head count throughout, but has "
            f"{sorted(head_counts)}."
        )
    settings: dict[str, object] = {"num_heads": head_counts.pop(), "gelu": "tanh", "norm_epsilon": 1e-6}
    is_scenic = "output_projection/kernel" in ledger

    kernel = ledger.take("embedding/kernel")
    weights = {
        KERNEL: kernel.reshape(-1, *kernel.shape[-4:]),
        "backbone/embedding/bias": ledger.take("embedding/bias"),
    }
    if ledger.find("SpatialTransformer/.*"):
        weights |= _encoder(ledger, ENCODER, "SpatialTransformer", "cls_SpatialTransformer")
        if ledger.find("TemporalTransformer/.*"):
            weights |= _encoder(ledger, TEMPORAL_ENCODER, "TemporalTransformer", "cls_TemporalTransformer")
        temporal_depth = len(weights.get(f"{TEMPORAL_ENCODER}/blocks/stacked/mlp/out/bias", ()))
        settings |= {"variant": "factorised_encoder", "temporal_depth": temporal_depth}
    else:
        weights |= _encoder(ledger, ENCODER, "Transformer", "cls")
        if any("temporal_attention" in name for name in weights):
            settings["variant"] = "factorised_self_attention"
    for ours, theirs in (("pre_logits", "pre_logits"), ("head", "head"), ("head", "output_projection")):
        if f"{theirs}/kernel" in ledger:
            weights |= under(ours, _dense(ledger, theirs))

    is_video = kernel.ndim == 5 or "variant" in settings
    if is_video:
        settings["embedding"] = "tubelet" if kernel.ndim == 5 else "uniform_frames"
    source = Source(ledger.source, weights, settings | sizes_of(weights))
    if is_video or not is_scenic:
        source.is_image = not is_video
    return source


FLAX = Layout(r"(Spatial)?Transformer/encoderblock_0/.*", _read)


def _encoder(ledger: Ledger, ours: str, theirs: str, class_token: str) -> Weights:
    depth = 1 + max(int(match[1]) for match in ledger.find(rf"{theirs}/encoderblock_(\d+)/.*"))
    # big_vision keeps its table outside the encoder, and may add the class token after it.
    is_big_vision = "pos_embedding" in ledger
    table = ledger.take(f"{theirs}/posembed_input/pos_embedding", "pos_embedding")
    return encoder_weights(
        ours,
        ledger.take(class_token) if class_token in ledger else None,
        table,
        [_block(ledger, f"{theirs}/encoderblock_{index}") for index in range(depth)],
        _norm(ledger, f"{theirs}/encoder_norm"),
        has_class_row=not (is_big_vision and is_square(table.shape[-2])),
    )


def _block(ledger: Ledger, block: str) -> Weights:
    def layers(kind: str) -> list[str]:
        """Old Flax numbered a block's layers in one sequence, and new Flax numbers each kind apart."""
        return sorted({match[1] for match in ledger.find(rf"({block}/{kind}(_\w+)?)/.*")})

    norms, attentions, mlps = layers("LayerNorm"), layers("MultiHeadDotProductAttention"), layers("MlpBlock")
    if (len(norms), len(attentions), len(mlps)) == (2, 1, 1):
        branches, mlp_norm = {"attention": (norms[0], attentions[0])}, norms[1]
    elif (len(norms), len(attentions), len(mlps)) == (3, 2, 1):  # In name order: mlp, space, time.
        branches = {"attention": (norms[1], attentions[0]), "temporal_attention": (norms[2], attentions[1])}
        mlp_norm = norms[0]
    else:
        raise UserError(
            f"The checkpoint {ledger.source} is incomplete, or not a ViT: {block} has "
            f"{[*norms, *attentions, *mlps]}."
        )
    weights = under("mlp/norm", _norm(ledger, mlp_norm))
    weights |= under("mlp/hidden", _dense(ledger, f"{mlps[0]}/Dense_0"))
    weights |= under("mlp/out", _dense(ledger, f"{mlps[0]}/Dense_1"))
    for branch, (norm, attention) in branches.items():
        weights |= under(f"{branch}/norm", _norm(ledger, norm))
        weights |= under(
            f"{branch}/qkv",
            fuse([_dense(ledger, f"{attention}/{part}") for part in ("query", "key", "value")]),
        )
        weights |= under(f"{branch}/out", _dense(ledger, f"{attention}/out"))
    return weights


def _dense(ledger: Ledger, name: str) -> Weights:
    """Merges the head axes of attention kernels, which are (D, heads, d) and (heads, d, D)."""
    kernel, bias = ledger.take(f"{name}/kernel"), ledger.take(f"{name}/bias")
    return {"kernel": kernel.reshape(-1, bias.size), "bias": bias.reshape(-1)}


def _norm(ledger: Ledger, name: str) -> Weights:
    return {part: ledger.take(f"{name}/{part}") for part in ("scale", "bias")}
