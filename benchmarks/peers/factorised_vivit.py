"""ViViT's Models 2 to 4, from timm's blocks."""

import functools
from typing import Any

import torch
from timm.models.vision_transformer import Block
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

from benchmarks.peers import NUM_CLASSES

_norm = functools.partial(nn.LayerNorm, eps=1e-6)


def _block(settings: dict[str, Any]) -> Block:
    gelu = functools.partial(nn.GELU, "tanh")
    return Block(settings["width"], settings["num_heads"], qkv_bias=True, norm_layer=_norm, act_layer=gelu)


class FactorisedBlock(nn.Module):
    """Tokens are [B, T, S, D]."""

    def __init__(self, settings: dict[str, Any]):
        super().__init__()
        block, other = _block(settings), _block(settings)
        self.norm1, self.attn, self.norm2, self.mlp = block.norm1, block.attn, block.norm2, block.mlp
        self.is_dot_product = settings["variant"] == "factorised_dot_product"
        if not self.is_dot_product:
            self.temporal_norm1, self.temporal_attn = other.norm1, other.attn

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        if self.is_dot_product:
            heads = (
                self.attn.qkv(self.norm1(tokens)).unflatten(-1, (3, self.attn.num_heads, -1)).movedim(-3, 0)
            )
            over_time, over_space = heads.chunk(2, dim=-2)
            attended = [_attend(over_time.transpose(2, 3)).transpose(1, 2), _attend(over_space)]
            tokens = tokens + self.attn.proj(torch.cat(attended, -2).flatten(-2))
        else:
            tokens = tokens + self.attn(self.norm1(tokens).flatten(0, 1)).view(tokens.shape)
            tracks = self.temporal_norm1(tokens).transpose(1, 2)
            tokens = tokens + self.temporal_attn(tracks.flatten(0, 1)).view(tracks.shape).transpose(1, 2)
        return tokens + self.mlp(self.norm2(tokens))


def _attend(heads: torch.Tensor) -> torch.Tensor:
    """[3, B, groups, N, heads, d] to [B, groups, N, heads, d]."""
    attended = scaled_dot_product_attention(*heads.flatten(1, 2).transpose(-2, -3))
    return attended.transpose(-2, -3).unflatten(0, heads.shape[1:3])


class Encoder(nn.Module):
    def __init__(self, settings: dict[str, Any], grid: tuple[int, ...], depth: int):
        super().__init__()
        width, self.has_class_token = settings["width"], settings["variant"] == "factorised_encoder"
        self.positions = nn.Parameter(0.02 * torch.randn(*grid, width))
        if self.has_class_token:
            self.class_token, self.class_position = (
                nn.Parameter(0.02 * torch.randn(width)) for _ in range(2)
            )
        make_block = _block if self.has_class_token else FactorisedBlock
        self.blocks, self.norm = nn.Sequential(*(make_block(settings) for _ in range(depth))), _norm(width)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        tokens = tokens + self.positions.view(tokens.shape[1:])
        if not self.has_class_token:
            return self.norm(self.blocks(tokens)).mean((1, 2))
        first = (self.class_token + self.class_position).expand(len(tokens), 1, -1)
        return self.norm(self.blocks(torch.cat([first, tokens], 1)))[:, 0]


class FactorisedViViT(nn.Module):
    def __init__(self, settings: dict[str, Any]):
        super().__init__()
        times, side, width = settings["shape"][0] // 2, settings["shape"][1] // 16, settings["width"]
        is_two_encoders = settings["variant"] == "factorised_encoder"
        self.embedding = nn.Conv3d(3, width, (2, 16, 16), (2, 16, 16))
        self.encoder = Encoder(settings, (1 if is_two_encoders else times, side, side), settings["depth"])
        self.temporal_encoder = Encoder(settings, (times, 1, 1), 4) if is_two_encoders else None
        self.head = nn.Linear(width, NUM_CLASSES)

    def forward(self, clips: torch.Tensor) -> torch.Tensor:
        tokens = self.embedding(clips.movedim(-1, 1)).movedim(1, -1).flatten(2, 3)
        if self.temporal_encoder is None:
            return self.head(self.encoder(tokens))
        return self.head(
            self.temporal_encoder(self.encoder(tokens.flatten(0, 1)).unflatten(0, tokens.shape[:2]))
        )

    def repeated(self) -> list[nn.Module]:
        return list(self.encoder.blocks)
