"""Weights that follow from their names. Run with the peers, it writes perceiver/transformers_*.json."""

import json
import zlib
from pathlib import Path

import numpy as np

IMAGES = np.random.RandomState(0).normal(size=(1, 224, 224, 3)).astype(np.float32)


def draw(name, shape):
    values = np.random.RandomState(zlib.crc32(name.encode())).normal(size=shape)
    is_matrix = name.endswith(".weight") and len(shape) > 1
    return (values * (2 / np.sqrt(shape[1]) if is_matrix else 0.7)).astype(np.float32)


if __name__ == "__main__":
    import torch
    import transformers

    sizes = {
        "num_latents": 6,
        "d_latents": 16,
        "num_blocks": 2,
        "num_self_attends_per_block": 2,
        "num_labels": 5,
    }
    for name, channels in (("Fourier", 261), ("Learned", 512)):
        config = transformers.PerceiverConfig(
            **sizes, d_model=channels, num_cross_attention_heads=1, num_self_attention_heads=2, image_size=224
        )
        model = getattr(transformers, f"PerceiverForImageClassification{name}")(config).eval()
        shapes = {key: list(tensor.shape) for key, tensor in model.state_dict().items()}
        model.load_state_dict({key: torch.from_numpy(draw(key, shape)) for key, shape in shapes.items()})
        logits = model(torch.from_numpy(IMAGES).permute(0, 3, 1, 2)).logits.tolist()
        case = {"config": config.to_diff_dict(), "shapes": shapes, "logits": logits}
        (Path(__file__).parent / "perceiver" / f"transformers_{name.lower()}.json").write_text(
            json.dumps(case)
        )
