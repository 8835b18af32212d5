"""Runs under PEER_PYTHON. Writes small random video models, each with a clip and its output, to a folder."""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from transformers import (
    VideoMAEForPreTraining,
    VideoMAEForVideoClassification,
    VideoMAEModel,
    VivitForVideoClassification,
    VJEPA2ForVideoClassification,
    VJEPA2Model,
)

SIZES = {"hidden_size": 28, "num_hidden_layers": 2, "num_attention_heads": 2}
VIDEOMAE = {**SIZES, "intermediate_size": 20, "num_frames": 4, "image_size": 8, "patch_size": 4}
DECODER = {
    "decoder_hidden_size": 12,
    "decoder_num_hidden_layers": 1,
    "decoder_num_attention_heads": 2,
    "decoder_intermediate_size": 8,
}
PREDICTOR = {"pred_hidden_size": 12, "pred_num_attention_heads": 2, "pred_num_hidden_layers": 1}
VJEPA2 = {**SIZES, **PREDICTOR, "frames_per_clip": 4, "crop_size": 8, "patch_size": 4, "mlp_ratio": 48 / 11}
VIVIT = {**SIZES, "intermediate_size": 20, "num_frames": 4, "image_size": (8, 12), "tubelet_size": (2, 4, 4)}
NAMES = {"id2label": {0: "walk", 1: "run", 2: "jump"}}
UNUSUAL = {"tubelet_size": 3, "layer_norm_eps": 0.01, "hidden_act": "gelu_new", "qkv_bias": False}

# The class, its config, and the clip's (T, H, W, C).
CASES = {
    "videomae_classifier": (VideoMAEForVideoClassification, VIDEOMAE | NAMES, (4, 8, 8, 3)),
    "videomae_first_patch": (
        VideoMAEForVideoClassification,
        VIDEOMAE | {"use_mean_pooling": False, "layer_norm_eps": 1e-6},
        (4, 8, 8, 3),
    ),
    "videomae_pretrained": (
        VideoMAEForPreTraining,
        VIDEOMAE | DECODER | {"use_mean_pooling": False, "layer_norm_eps": 1e-6},
        (4, 8, 8, 3),
    ),
    "videomae_no_final_norm": (VideoMAEModel, VIDEOMAE, (4, 8, 8, 3)),
    "videomae_unusual": (
        VideoMAEForVideoClassification,
        VIDEOMAE | UNUSUAL | {"num_frames": 6, "image_size": (8, 6), "patch_size": (4, 2), "num_channels": 1},
        (6, 8, 6, 1),
    ),
    "vjepa2_encoder": (VJEPA2Model, VJEPA2, (6, 8, 8, 3)),
    "vjepa2_classifier": (VJEPA2ForVideoClassification, VJEPA2 | NAMES, (4, 8, 8, 3)),
    "vjepa2_unusual": (
        VJEPA2ForVideoClassification,
        VJEPA2 | UNUSUAL | {"num_pooler_layers": 0, "hidden_size": 24, "num_attention_heads": 1},
        (9, 8, 8, 3),
    ),
    "videomae_relu": (VideoMAEForVideoClassification, VIDEOMAE | {"hidden_act": "relu"}, (4, 8, 8, 3)),
    "vjepa2_silu": (
        VJEPA2ForVideoClassification,
        VJEPA2 | {"hidden_act": "silu", "num_pooler_layers": 1},
        (4, 8, 8, 3),
    ),
    "vivit": (VivitForVideoClassification, VIVIT, (4, 8, 12, 3)),
}
# The same weights in a model that transformers has built for another clip.
RESHAPED = {
    "videomae_classifier": ({"num_frames": 6, "image_size": (12, 8)}, (6, 12, 8, 3)),
    "vjepa2_classifier": ({"crop_size": 12}, (2, 12, 12, 3)),
}


def write_outputs(path, model, shape):
    """The logits, or else the mean token."""
    clips = np.random.default_rng(0).normal(size=(2, *shape)).astype(np.float32)
    pixels = torch.from_numpy(clips).permute(0, 1, 4, 2, 3)
    if type(model).__name__.endswith("Classification"):
        outputs = model(pixels).logits
    else:
        outputs = model.base_model(pixels).last_hidden_state.mean(1)
    np.savez(path, clips=clips, outputs=outputs.numpy())


def write_small_models(root):
    for name, (model_class, options, shape) in CASES.items():
        model = model_class(model_class.config_class(**options)).eval()
        for weight in model.parameters():
            weight += 0.2 * torch.randn_like(weight)
        model.save_pretrained(root / name)
        write_outputs(root / name / "io.npz", model, shape)
        if name in RESHAPED:
            changes, other_shape = RESHAPED[name]
            reshaped = model_class.from_pretrained(root / name, **changes)
            write_outputs(root / name / "reshaped.npz", reshaped, other_shape)
        if name == "videomae_classifier":
            # The authors' code has one epsilon for all norms.
            for layer in model.modules():
                if isinstance(layer, torch.nn.LayerNorm):
                    layer.eps = 1e-6
            write_outputs(root / name / "official.npz", model, shape)
    pixels = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.4, 0.5, 0.6]}
    transformers.VideoMAEImageProcessor(**pixels).save_pretrained(root / "videomae_classifier")
    transformers.VJEPA2VideoProcessor(**pixels, fps=8).save_pretrained(root / "vjepa2_classifier")


def write_released_outputs(root, name):
    write_outputs(root / "io.npz", VJEPA2Model.from_pretrained(name, crop_size=48), (4, 48, 48, 3))


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    if len(sys.argv) == 2:
        write_small_models(Path(sys.argv[1]))
    else:
        write_released_outputs(Path(sys.argv[1]), sys.argv[2])
