"""The peer's side of `benchmarks.from_files`: a PyTorch script with each family's recipe."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import tv_tensors
from torchvision.transforms import v2

from benchmarks.harness import serve
from benchmarks.peers import NUM_CLASSES, clips, cvrl, morphmlp, video_perceiver
from benchmarks.peers.device import DEVICE, fastest_kernels

IS_GPU = DEVICE == "cuda"
_GPU_BATCH_VIEWS = 16

type Settings = dict[str, Any]

# The shipped configs' augmentation. It runs on the device, which leaves the cores to decode.
_FOR_EACH_CLIP: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "vivit": v2.Compose(
        [
            v2.RandomHorizontalFlip(),
            v2.RandomApply([v2.ColorJitter(32 / 255, 0.4, 0.4, 0.2)], 0.8),
            v2.RandomGrayscale(0.1),
        ]
    ),
    "perceiver": v2.RandomHorizontalFlip(),
    "morphmlp": v2.Compose(
        [v2.RandomHorizontalFlip(), v2.RandAugment(4, 7, num_magnitude_bins=11), v2.RandomErasing(0.25)]
    ),
}
_MIX = v2.RandomChoice([v2.MixUp(alpha=0.8, num_classes=NUM_CLASSES), v2.CutMix(num_classes=NUM_CLASSES)])


def _model(family: str, sizes: Settings, clip: Settings, *, for_training: bool) -> nn.Module:
    side = clip["crop_size"]
    settings = sizes | {"shape": (clip["num_frames"], side, side, 3)}
    if family == "vivit":
        from benchmarks.peers import from_transformers  # Slow to import.

        return from_transformers.ViViT(settings)
    if family == "perceiver":
        return video_perceiver.VideoPerceiver(settings)
    if family == "cvrl":
        return cvrl.Pretraining(settings) if for_training else cvrl.R3D(settings)
    model = morphmlp.MorphMLP(settings)
    for stage, length in enumerate(sizes["chunk_lengths"], 1):
        for block in model.get_submodule(f"blocks{stage}"):
            block.fc.length = length
    return model


def _loader(dataset: Dataset, batch_size: int) -> DataLoader:
    num_cores = len(os.sched_getaffinity(0)) if "sched_getaffinity" in vars(os) else os.cpu_count()
    return DataLoader(dataset, batch_size, num_workers=num_cores, pin_memory=IS_GPU)


class TorchSide:
    def warm_up(
        self, family: str, sizes: Settings, recipe: Settings, compiled: bool, folder: str
    ) -> Settings:
        self.family = family
        self.recipe = recipe
        self.trained = _model(family, sizes, recipe["train"], for_training=True).to(DEVICE)
        self.evaluated = _model(family, sizes, recipe["evaluate"], for_training=False).to(DEVICE).eval()
        if compiled:
            torch._dynamo.config.recompile_limit = 64  # A block is compiled for each stage and each mode.
            for model in (self.trained, self.evaluated):
                for part in [model] if family == "cvrl" else model.repeated():
                    part.compile(dynamic=False)
        first_seconds = {
            "train": self.train(folder, num_steps=2)["seconds"],
            "evaluate": self.evaluate(folder)["seconds"],
        }
        not_in_head = [weight for weight in self.trained.parameters() if len(weight) != NUM_CLASSES]
        used = ("bfloat16" if IS_GPU else "float32", "compiled" if compiled else "eager", clips.DECODER)
        return {
            "num_parameters": sum(weight.numel() for weight in not_in_head),
            "first_seconds": first_seconds,
            "used": ", ".join(used),
            "device": DEVICE,
            "versions": f"torch {torch.__version__}",
        }

    def train(self, folder: str, num_steps: int | None = None) -> Settings:
        recipe = self.recipe
        weights = list(self.trained.parameters())
        if self.family in ("vivit", "cvrl"):
            optimiser = torch.optim.SGD(weights, lr=1e-4, momentum=0.9, fused=True)
        else:
            optimiser = torch.optim.AdamW(weights, lr=1e-4, fused=True)
        videos_per_batch = recipe["batch_size"] // recipe["repeats"]
        dataset = clips.TrainingClips(
            Path(folder),
            recipe["train"],
            length=(num_steps or recipe["num_steps"]) * videos_per_batch,
            repeats=recipe["repeats"],
            is_pair=self.family == "cvrl",
        )
        num_clips = 0
        began = time.perf_counter()
        for batch, labels in _loader(dataset, videos_per_batch):
            labels = labels.to(DEVICE, non_blocking=True).repeat_interleave(recipe["repeats"])
            self._loss(batch.to(DEVICE, non_blocking=True), labels).backward()
            if recipe["clip_norm"]:
                nn.utils.clip_grad_norm_(weights, recipe["clip_norm"])
            optimiser.step()
            optimiser.zero_grad()
            num_clips += len(labels)
        torch.save([self.trained.state_dict(), optimiser.state_dict()], Path(folder, "checkpoint.pt"))
        return _finish(began, num_clips)

    @torch.inference_mode()
    def evaluate(self, folder: str) -> Settings:
        settings = self.recipe["evaluate"]
        num_views = settings["num_clips"] * settings["num_crops"]
        videos_per_batch = max(1, _GPU_BATCH_VIEWS // num_views) if IS_GPU else 1
        began = time.perf_counter()
        hits = []
        for views, labels in _loader(clips.Views(Path(folder), settings), videos_per_batch):
            batch = views.to(DEVICE, non_blocking=True).flatten(0, 1).movedim(2, -1)
            logits = _forward(self.evaluated, batch).unflatten(0, (-1, num_views)).mean(1)
            hits.append(logits.argmax(-1) == labels.to(DEVICE, non_blocking=True))
        return _finish(began, num_views * len(torch.cat(hits).cpu()))

    def _loss(self, batch: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Takes uint8 [videos, clips of each, T, 3, H, W]."""
        if self.family == "cvrl":
            pairs = torch.stack([cvrl.augment_pair(list(pair)) for pair in batch])
            return cvrl.info_nce(_forward(self.trained, pairs))
        batch = torch.stack([_FOR_EACH_CLIP[self.family](clip) for clip in batch.flatten(0, 1)])
        smoothing = 0.0
        if self.family == "morphmlp":
            batch, labels = _MIX(tv_tensors.Video(batch.float()), labels)
            batch = batch.as_subclass(torch.Tensor)
            smoothing = 0.1
        logits = _forward(self.trained, batch.movedim(2, -1))
        return nn.functional.cross_entropy(logits, labels, label_smoothing=smoothing)


def _forward(model: nn.Module, pixels: torch.Tensor) -> torch.Tensor:
    with torch.autocast(DEVICE, torch.bfloat16, enabled=IS_GPU):
        return model(pixels.contiguous() / 127.5 - 1).float()


def _finish(began: float, num_clips: int) -> Settings:
    seconds = time.perf_counter() - began
    torch.cuda.empty_cache()  # The sides share a GPU.
    return {"num_clips": num_clips, "seconds": seconds}


if __name__ == "__main__":
    with fastest_kernels():
        serve(TorchSide())
