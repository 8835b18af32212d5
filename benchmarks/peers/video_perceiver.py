"""The Perceiver's AudioSet model, for video alone, in plain PyTorch with fused attention."""

from typing import Any

import torch
from torch import nn

from benchmarks.peers import NUM_CLASSES

PATCH = (2, 8, 8)
NUM_BANDS = 16
NUM_ROUNDS = 2
NUM_HEADS = 8


class Block(nn.Module):
    """Attention and an MLP. With `channels` the latents attend to tokens, and otherwise to each other."""

    def __init__(self, width: int, channels: int | None = None):
        super().__init__()
        inner = min(width, channels or width)
        self.num_heads = 1 if channels else NUM_HEADS
        self.norm = nn.LayerNorm(width)
        self.token_norm = nn.LayerNorm(channels) if channels else None
        self.query = nn.Linear(width, inner)
        self.key_value = nn.Linear(channels or width, 2 * inner)
        self.out = nn.Linear(inner, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.GELU("tanh"), nn.Linear(width, width)
        )

    def forward(self, latents: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        normed = self.norm(latents)
        source = normed if self.token_norm is None else self.token_norm(tokens)
        projected = (self.query(normed), *self.key_value(source).chunk(2, -1))
        heads = [each.unflatten(-1, (self.num_heads, -1)).transpose(1, 2) for each in projected]
        attended = nn.functional.scaled_dot_product_attention(*heads)
        latents = latents + self.out(attended.transpose(1, 2).flatten(2))
        return latents + self.mlp(latents)


class VideoPerceiver(nn.Module):
    def __init__(self, settings: dict[str, Any]):
        super().__init__()
        width = settings["width"]
        self.grid = [length // size for length, size in zip(settings["shape"], PATCH, strict=False)]
        self.register_buffer("positions", _fourier_features(self.grid))
        channels = 3 * PATCH[0] * PATCH[1] * PATCH[2] + self.positions.shape[-1]
        self.latents = nn.Parameter(0.02 * torch.randn(settings["num_latents"], width))
        self.blocks = nn.ModuleList()
        for _ in range(NUM_ROUNDS):
            self.blocks.append(Block(width, channels))
            self.blocks.extend(Block(width) for _ in range(settings["tower_depth"]))
        self.head = nn.Linear(width, NUM_CLASSES)

    def forward(self, clips: torch.Tensor) -> torch.Tensor:
        times, rows, columns = self.grid
        patches = clips.view(len(clips), times, PATCH[0], rows, PATCH[1], columns, PATCH[2] * 3)
        patches = patches.permute(0, 1, 3, 5, 2, 4, 6).reshape(len(clips), len(self.positions), -1)
        tokens = torch.cat([patches, self.positions.expand(len(clips), -1, -1)], -1)
        latents = self.latents.repeat(len(clips), 1, 1)
        for block in self.blocks:
            latents = block(latents, tokens)
        return self.head(latents.mean(1))

    def repeated(self) -> list[nn.Module]:
        return list(self.blocks)


def _fourier_features(grid: list[int]) -> torch.Tensor:
    """[tokens, 3 * (2 * NUM_BANDS + 1)]."""
    places = torch.cartesian_prod(*(torch.linspace(-1, 1, length) for length in grid))
    frequencies = torch.stack([torch.linspace(1, length / 2, NUM_BANDS) for length in grid])
    angles = (torch.pi * places[..., None] * frequencies).flatten(1)
    return torch.cat([places, angles.sin(), angles.cos()], -1)
