"""R3D and CVRL's pretraining in plain PyTorch, with torchvision's v2 transforms."""

from collections import OrderedDict
from typing import Any

import torch
from torch import nn
from torchvision.transforms import v2

from benchmarks.peers import NUM_CLASSES


def _unit(inputs: int, outputs: int, size: tuple[int, int, int], stride: Any = 1) -> nn.Module:
    conv = nn.Conv3d(inputs, outputs, size, stride, tuple(side // 2 for side in size), bias=False)
    return nn.Sequential(OrderedDict(conv=conv, norm=nn.BatchNorm3d(outputs)))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, taps: int, stride: int):
        super().__init__()
        self.temporal = _unit(inputs, width, (taps, 1, 1))
        self.spatial = _unit(width, width, (1, 3, 3), (1, stride, stride))
        self.expand = _unit(width, 4 * width, (1, 1, 1))
        self.shortcut = (
            nn.Identity() if inputs == 4 * width else _unit(inputs, 4 * width, (1, 1, 1), (1, stride, stride))
        )

    def forward(self, clips: torch.Tensor) -> torch.Tensor:
        return (
            self.expand(self.spatial(self.temporal(clips).relu_()).relu_()) + self.shortcut(clips)
        ).relu_()


class R3D(nn.Module):
    def __init__(self, settings: dict[str, Any]):
        super().__init__()
        self.stem, self.stages, inputs = _unit(3, 64, (5, 7, 7), 2), nn.Sequential(), 64
        for stage, depth in enumerate(settings["blocks"]):
            self.stages.append(nn.Sequential())
            for index in range(depth):
                stride = 2 if stage and not index else 1
                self.stages[-1].append(Bottleneck(inputs, 64 << stage, 3 if stage > 1 else 1, stride))
                inputs = 256 << stage
        self.head: nn.Module = nn.Linear(2048, NUM_CLASSES)
        self.to(memory_format=torch.channels_last_3d)

    def forward(self, clips: torch.Tensor) -> torch.Tensor:
        values = nn.functional.max_pool3d(
            self.stem(clips.movedim(-1, 1)).relu_(), (1, 3, 3), (1, 2, 2), (0, 1, 1)
        )
        return self.head(self.stages(values).mean((2, 3, 4)))


class Pretraining(R3D):
    """Takes pairs [N, 2, T, H, W, 3], and gives projections [2N, 128]."""

    def __init__(self, settings: dict[str, Any]):
        super().__init__(settings)
        self.head = nn.Identity()
        layers = nn.ModuleList(nn.Linear(2048, width) for width in (2048, 2048, 2048, 128))
        self.projection = nn.ModuleDict(
            {"layers": layers, "norms": nn.ModuleList(nn.BatchNorm1d(2048) for _ in range(3))}
        )

    def forward(self, pairs: torch.Tensor) -> torch.Tensor:
        features = super().forward(pairs.transpose(0, 1).flatten(0, 1))
        for layer, norm in zip(self.projection.layers, self.projection.norms, strict=False):
            features = norm(layer(features)).relu()
        return self.projection.layers[-1](features)


def info_nce(projections: torch.Tensor) -> torch.Tensor:
    directions, rows = (
        nn.functional.normalize(projections),
        torch.arange(len(projections), device=projections.device),
    )
    scores = (directions @ directions.T / 0.1).masked_fill(rows[:, None] == rows, -torch.inf)
    return 2 * nn.functional.cross_entropy(scores, rows.roll(len(rows) // 2))


def augment_pair(clips: list[torch.Tensor]) -> torch.Tensor:
    """[2, T, H, W, 3], from 0 to 255."""

    def augment(clip: torch.Tensor, blur: float, solarise: float) -> torch.Tensor:
        steps = [
            v2.RandomHorizontalFlip(),
            v2.RandomApply([v2.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8),
            v2.RandomGrayscale(0.2),
            v2.RandomApply([v2.GaussianBlur(clip.shape[-1] // 20 * 2 + 1)], blur),
            v2.RandomSolarize(128, solarise),
        ]
        return v2.Compose(steps)(clip).movedim(1, -1)

    return torch.stack([augment(clips[0], 1.0, 0.0), augment(clips[1], 0.1, 0.2)])
