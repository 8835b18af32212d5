"""The PyTorch models that ours are timed beside. Each takes channels-first values in [-1, 1]."""

import copy
from typing import Any

import torch
import transformers

NUM_CLASSES = 400


class ViViT(torch.nn.Module):
    """transformers' Model 1, with PyTorch's fused attention."""

    def __init__(self, folder: str, settings: dict[str, Any]):
        super().__init__()
        self.model = transformers.VivitForVideoClassification.from_pretrained(
            folder, attn_implementation="sdpa"
        )

    def forward(self, clips: torch.Tensor) -> torch.Tensor:
        return self.model(pixel_values=clips).logits

    @staticmethod
    def write(folder: str, settings: dict[str, Any]) -> None:
        config = transformers.VivitConfig(
            image_size=settings["side"],
            num_frames=settings["frames"],
            hidden_size=settings["width"],
            num_hidden_layers=settings["depth"],
            num_attention_heads=settings["num_heads"],
            intermediate_size=settings["mlp_width"],
            hidden_act="gelu_pytorch_tanh",  # The same function as the default, in one fused kernel.
            num_labels=NUM_CLASSES,
        )
        transformers.VivitForVideoClassification(config).save_pretrained(folder)


class Perceiver(torch.nn.Module):
    """transformers' layers, wired as the paper's ImageNet model. Later cross-attends start as the first."""

    def __init__(self, folder: str, settings: dict[str, Any]):
        super().__init__()
        model = transformers.PerceiverForImageClassificationFourier.from_pretrained(folder).perceiver
        self.tokens, self.latents = model.input_preprocessor, model.embeddings
        self.tower, self.head = model.encoder.self_attends, model.decoder.decoder.final_layer
        first = model.encoder.cross_attention
        self.cross_attends = torch.nn.ModuleList(
            [first, *[copy.deepcopy(first)] * (settings["cross_attends"] - 1)]
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        tokens, latents = self.tokens(images)[0], self.latents(len(images))
        for repeat in range(8):
            use, remainder = divmod(repeat * len(self.cross_attends), 8)
            if not remainder:
                latents = self.cross_attends[use](latents, inputs=tokens)[0]
            for block in self.tower:
                latents = block(latents)[0]
        return self.head(latents.mean(1))

    @staticmethod
    def write(folder: str, settings: dict[str, Any]) -> None:
        config = transformers.PerceiverConfig(
            num_latents=512,
            d_latents=1024,
            d_model=261,
            num_blocks=8,
            num_self_attends_per_block=6,
            num_cross_attention_heads=1,
            attention_probs_dropout_prob=0.0,
            hidden_act="gelu_pytorch_tanh",
            image_size=224,
            num_labels=NUM_CLASSES,
        )
        transformers.PerceiverForImageClassificationFourier(config).save_pretrained(folder)


MODELS: dict[str, Any] = {"vivit": ViViT, "perceiver": Perceiver}
