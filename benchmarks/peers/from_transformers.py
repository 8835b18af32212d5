"""ViViT's Model 1 and the Perceiver, from transformers."""

import copy
from typing import Any

import torch
import transformers

from benchmarks.peers import NUM_CLASSES


class ViViT(torch.nn.Module):
    """With PyTorch's fused attention."""

    def __init__(self, settings: dict[str, Any]):
        super().__init__()
        config = transformers.VivitConfig(
            image_size=settings["shape"][1],
            num_frames=settings["shape"][0],
            hidden_size=settings["width"],
            num_hidden_layers=settings["depth"],
            num_attention_heads=settings["num_heads"],
            intermediate_size=settings["mlp_width"],
            hidden_act="gelu_pytorch_tanh",  # The same function as the default, in one fused kernel.
            num_labels=NUM_CLASSES,
            attn_implementation="sdpa",
        )
        self.model = transformers.VivitForVideoClassification(config)

    def forward(self, clips: torch.Tensor) -> torch.Tensor:
        return self.model(pixel_values=clips.movedim(-1, 2)).logits

    def repeated(self) -> list[torch.nn.Module]:
        return [layer for layer in self.modules() if type(layer).__name__ == "VivitLayer"]

    def write(self, folder: str) -> None:
        self.model.save_pretrained(folder)


class Perceiver(torch.nn.Module):
    """Its layers, wired as the paper's ImageNet model. Later cross-attends start as the first."""

    def __init__(self, settings: dict[str, Any]):
        super().__init__()
        config = transformers.PerceiverConfig(
            num_latents=settings["num_latents"],
            d_latents=settings["width"],
            d_model=261,
            num_blocks=8,
            num_self_attends_per_block=settings["depth"],
            num_cross_attention_heads=1,
            attention_probs_dropout_prob=0.0,
            hidden_act="gelu_pytorch_tanh",
            image_size=224,
            num_labels=NUM_CLASSES,
        )
        whole = transformers.PerceiverForImageClassificationFourier(config)
        self.write, model = whole.save_pretrained, whole.perceiver
        self.tokens, self.latents = model.input_preprocessor, model.embeddings
        self.tower, self.head = model.encoder.self_attends, model.decoder.decoder.final_layer
        first = model.encoder.cross_attention
        self.cross_attends = torch.nn.ModuleList(
            [first, *[copy.deepcopy(first)] * (settings["cross_attends"] - 1)]
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        tokens, latents = self.tokens(images.movedim(-1, 1))[0], self.latents(len(images))
        for repeat in range(8):
            use, remainder = divmod(repeat * len(self.cross_attends), 8)
            if not remainder:
                latents = self.cross_attends[use](latents.contiguous(), inputs=tokens)[0]
            for block in self.tower:
                latents = block(latents)[0]
        return self.head(latents.mean(1))

    def repeated(self) -> list[torch.nn.Module]:
        return [*self.cross_attends[:2], *self.tower]
