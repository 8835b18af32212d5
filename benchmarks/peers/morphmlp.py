"""MorphMLP in plain PyTorch, under the official checkpoints' names."""

from collections import OrderedDict
from typing import Any

import torch
from torch import nn

from benchmarks.peers import NUM_CLASSES


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        OrderedDict(fc1=nn.Linear(inputs, hidden), act=nn.GELU(), fc2=nn.Linear(hidden, outputs))
    )


def _halving(inputs: int, outputs: int) -> nn.Conv3d:
    return nn.Conv3d(inputs, outputs, (1, 3, 3), (1, 2, 2), (0, 1, 1))


class Spatial(nn.Module):
    def __init__(self, width: int, length: int, is_last: bool):
        super().__init__()
        self.length, self.mlp_w = length, None if is_last else nn.Linear(width, width)
        self.mlp_h, self.mlp_c, self.proj = (nn.Linear(width, width) for _ in range(3))
        self.reweight = _mlp(width, width // 4, (2 if is_last else 3) * width)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        if self.mlp_w is None:
            spread = tokens.flatten(2, 3).unflatten(2, (self.length, -1)).transpose(2, 3)
            mixed = [self._chunks(self.mlp_h, spread).transpose(2, 3).reshape(tokens.shape)]
        else:
            mixed = [
                self._chunks(self.mlp_h, tokens.transpose(2, 3)).transpose(2, 3),
                self._chunks(self.mlp_w, tokens),
            ]
        mixed.append(self.mlp_c(tokens))
        scores = self.reweight(sum(mixed[1:], mixed[0]).mean((1, 2, 3)))
        shares = scores.view(len(tokens), 1, 1, 1, -1, len(mixed)).softmax(-1).unbind(-1)
        weighted = [branch * share for branch, share in zip(mixed, shares, strict=True)]
        return self.proj(sum(weighted[1:], weighted[0]))

    def _chunks(self, layer: nn.Module, tokens: torch.Tensor) -> torch.Tensor:
        groups = tokens.reshape(-1, self.length, self.length, tokens.shape[-1] // self.length).transpose(1, 2)
        return layer(groups.flatten(2)).view(groups.shape).transpose(1, 2).reshape(tokens.shape)


class Temporal(nn.Module):
    """For 16 frames."""

    def __init__(self, width: int):
        super().__init__()
        self.mlp_t, self.proj = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        tracks = tokens.unflatten(-1, (8, -1)).movedim(1, -2)
        return self.proj(self.mlp_t(tracks.flatten(-2)).view(tracks.shape).movedim(-2, 1).flatten(-2))


class Block(nn.Module):
    def __init__(self, width: int, length: int, is_last: bool):
        super().__init__()
        self.t_norm1, self.norm1, self.norm2 = (nn.LayerNorm(width) for _ in range(3))
        self.t_fc, self.fc, self.mlp = (
            Temporal(width),
            Spatial(width, length, is_last),
            _mlp(width, 3 * width, width),
        )

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        tokens = tokens + self.fc(self.norm1(tokens + self.t_fc(self.t_norm1(tokens))))
        return tokens + self.mlp(self.norm2(tokens))


class MorphMLP(nn.Module):
    def __init__(self, settings: dict[str, Any]):
        super().__init__()
        widths = (112, 224, 392, 784)
        self.patch_embed1 = nn.Sequential(
            OrderedDict(
                proj1=nn.Conv3d(3, 56, 3, 2, 1),
                norm1=nn.BatchNorm3d(56),
                act=nn.GELU(),
                proj2=_halving(56, 112),
                norm2=nn.BatchNorm3d(112),
            )
        )
        for stage, (width, length, depth) in enumerate(
            zip(widths, (14, 28, 28, 49), settings["depths"], strict=True)
        ):
            if stage:
                parts = {"proj": _halving(widths[stage - 1], width), "norm": nn.LayerNorm(width)}
                self.add_module(f"patch_embed{stage + 1}", nn.ModuleDict(parts))
            self.add_module(
                f"blocks{stage + 1}", nn.Sequential(*(Block(width, length, stage == 3) for _ in range(depth)))
            )
        self.norm, self.head = nn.LayerNorm(784), nn.Linear(784, NUM_CLASSES)
        self.to(memory_format=torch.channels_last_3d)

    def forward(self, clips: torch.Tensor) -> torch.Tensor:
        tokens = self.blocks1(self.patch_embed1(clips.movedim(-1, 1)).movedim(1, -1))
        for stage in (2, 3, 4):
            embed = getattr(self, f"patch_embed{stage}")
            tokens = getattr(self, f"blocks{stage}")(
                embed.norm(embed.proj(tokens.movedim(-1, 1)).movedim(1, -1))
            )
        return self.head(self.norm(tokens).mean((1, 2, 3)))

    def repeated(self) -> list[nn.Module]:
        return [self.patch_embed1, *(block for block in self.modules() if isinstance(block, Block))]
