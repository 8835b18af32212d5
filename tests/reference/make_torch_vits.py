"""Writes torch_vits/. Run it where torch, timm and transformers are installed (`make install-peers`)."""

from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from timm.models._hub import save_for_hf

ROOT = Path(__file__).parent / "torch_vits"


def logits_of(model, images):
    with torch.no_grad():
        outputs = model.eval()(torch.from_numpy(images).permute(0, 3, 1, 2))
    return getattr(outputs, "logits", outputs).numpy()


def save_case(name, model, save, size=(12, 12)):
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_(std=0.4)
    images = np.random.default_rng(0).uniform(-1, 1, (2, *size, 3)).astype(np.float32)
    save(model, ROOT / name)
    np.savez(ROOT / name / "io.npz", inputs=images, logits=logits_of(model, images))


def timm_case(name, **extra):
    arguments = {
        "img_size": (12, 12),
        "patch_size": 4,
        "embed_dim": 16,
        "depth": 2,
        "num_heads": 4,
        "mlp_ratio": 1.5,
    }
    arguments |= extra
    model = timm.create_model("deit_tiny_patch16_224", num_classes=5, **arguments)

    def save(model, folder):
        save_for_hf(model, folder, model_args=arguments, safe_serialization=True)

    save_case(name, model, save, arguments["img_size"])


torch.manual_seed(0)
timm_case("timm")
timm_case("timm_wide_without_class_row", img_size=(8, 20), no_embed_class=True, qkv_bias=False)
timm_case("timm_mean_pooled", class_token=False, global_pool="avg", fc_norm=False)
config = transformers.ViTConfig(
    image_size=12,
    patch_size=4,
    hidden_size=16,
    num_hidden_layers=2,
    num_attention_heads=4,
    intermediate_size=24,
    id2label=dict(enumerate(["crane", "heron", "crane", "ibis", "stork"])),
)
save_case(
    "transformers",
    transformers.ViTForImageClassification(config),
    lambda model, path: model.save_pretrained(path),
)

noise = np.random.default_rng(0).uniform(-1, 1, (1, 224, 224, 3)).astype(np.float32)
np.savez(
    ROOT / "public_vits.npz",
    google=logits_of(
        transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224"), noise
    ),
    timm=logits_of(timm.create_model("vit_tiny_patch16_224.augreg_in21k_ft_in1k", pretrained=True), noise),
)
