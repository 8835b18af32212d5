"""What `vivit/finetune` does, with timm and torchcodec. It prints the fraction of `val` that it names.

python -m benchmarks.peers.finetune FOLDER SETTINGS_AS_JSON
"""

import json
import math
import random
import sys
from pathlib import Path
from typing import Any

import timm
import torch
from torch import nn
from torchcodec.decoders import VideoDecoder
from torchvision.transforms.v2 import functional

from benchmarks.peers.clips import spread

type Settings = dict[str, Any]  # A config's dotted fields.

TUBELET_FRAMES = 2


class VideoViT(nn.Module):
    """ViViT's Model 1, with its embedding initialised by the central frame."""

    def __init__(self, settings: Settings, num_classes: int):
        super().__init__()
        name = settings["init.source"].removeprefix("timm/")
        side = settings["inputs.crop_size"]
        self.vit = timm.create_model(name, pretrained=True, img_size=side, num_classes=num_classes)
        patches = self.vit.patch_embed.proj
        tubelet = (TUBELET_FRAMES, *patches.kernel_size)
        self.embedding = nn.Conv3d(3, patches.out_channels, tubelet, stride=tubelet)
        with torch.no_grad():
            self.embedding.weight.zero_()
            self.embedding.weight[:, :, TUBELET_FRAMES // 2] = patches.weight
            self.embedding.bias = patches.bias
            self.vit.head.weight.zero_()
        table = self.vit.pos_embed.detach()
        num_times = settings["inputs.num_frames"] // TUBELET_FRAMES
        self.positions = nn.Parameter(torch.cat([table[:, :1], *[table[:, 1:]] * num_times], dim=1))

    def forward(self, clips: torch.Tensor) -> torch.Tensor:
        """Maps uint8 [B, T, 3, H, W] to logits."""
        tokens = self.embedding(clips.transpose(1, 2) / 127.5 - 1).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.vit.cls_token.expand(len(clips), -1, -1), tokens], dim=1)
        return self.vit.head(self.vit.norm(self.vit.blocks(tokens + self.positions)[:, 0]))


def read_clip(path: Path, settings: Settings, where: float) -> torch.Tensor:
    """[T, 3, H, W], from the start of the video at 0 to its end at 1. A short video loops."""
    decoder = VideoDecoder(path)
    step = settings["inputs.stride"] * decoder.metadata.average_fps / settings["inputs.fps"]
    num_frames = settings["inputs.num_frames"]
    start = where * max(0, len(decoder) - num_frames * step)
    indices = [int(start + index * step) % len(decoder) for index in range(num_frames)]
    return decoder.get_frames_at(indices).data


def training_clip(path: Path, settings: Settings) -> torch.Tensor:
    clip = read_clip(path, settings, random.random())
    side = settings["inputs.crop_size"]
    scale = side / min(clip.shape[-2:])
    jitter = settings["inputs.scale_jitter"]
    height, width = (round(length * scale * random.uniform(*jitter)) for length in clip.shape[-2:])
    top = random.randint(0, height - side)
    left = random.randint(0, width - side)
    return functional.resize(clip, [height, width])[..., top : top + side, left : left + side]


def views(path: Path, settings: Settings) -> torch.Tensor:
    side = settings["inputs.crop_size"]
    crops = []
    for where in spread(settings["inputs.num_clips"]):
        clip = functional.resize(read_clip(path, settings, where), [side])
        for offset in spread(settings["inputs.num_crops"]):
            top, left = (round(offset * (length - side)) for length in clip.shape[-2:])
            crops.append(clip[..., top : top + side, left : left + side])
    return torch.stack(crops)


def train(model: VideoViT, examples: list[tuple[Path, int]], settings: Settings) -> None:
    num_steps = settings["num_steps"]
    batch_size = settings["batch_size"]
    warmup_steps = min(
        settings["schedule.warmup_epochs"] * len(examples) / batch_size,
        settings["schedule.max_warmup_share"] * num_steps,
    )

    def rate_factor(step: int) -> float:
        if step < warmup_steps:
            return step / warmup_steps
        return (1 + math.cos(math.pi * (step - warmup_steps) / (num_steps - warmup_steps))) / 2

    kernels = [layer.weight for layer in model.modules() if isinstance(layer, nn.Linear | nn.Conv3d)]
    others = [weight for weight in model.parameters() if all(weight is not kernel for kernel in kernels)]
    groups = [
        {"params": kernels, "weight_decay": settings["optimiser.weight_decay"]},
        {"params": others, "weight_decay": 0.0},
    ]
    optimiser = torch.optim.AdamW(groups, settings["learning_rate"], fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, rate_factor)
    loss = nn.CrossEntropyLoss(label_smoothing=settings["task.label_smoothing"])
    order: list[tuple[Path, int]] = []
    for _ in range(num_steps):
        while len(order) < batch_size:
            order += random.sample(examples, len(examples))
        paths, labels = zip(*order[:batch_size], strict=True)
        del order[:batch_size]
        clips = torch.stack([training_clip(path, settings) for path in paths])
        optimiser.zero_grad()
        loss(model(clips), torch.tensor(labels)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), settings["clip_norm"])
        optimiser.step()
        schedule.step()


def main(folder: Path, settings: Settings) -> None:
    random.seed(settings["seed"])
    torch.manual_seed(settings["seed"])
    classes = sorted(path.name for path in (folder / "train").iterdir())

    def examples(split: str) -> list[tuple[Path, int]]:
        return [(path, classes.index(path.parent.name)) for path in sorted(folder.glob(f"{split}/*/*"))]

    model = VideoViT(settings, len(classes))
    train(model, examples("train"), settings)
    model.eval()
    with torch.inference_mode():
        hits = [model(views(path, settings)).mean(0).argmax() == label for path, label in examples("val")]
    print(int(sum(hits)) / len(hits))


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
