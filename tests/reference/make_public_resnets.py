"""Writes cvrl/public_resnets.npz. Run it with a Python that has benchmarks/peers.txt."""

from pathlib import Path

import numpy as np
import timm
import torch
import transformers

torch.set_grad_enabled(False)
picture = torch.from_numpy(np.random.RandomState(0).normal(size=(1, 96, 128, 3)).astype("f")).movedim(-1, 1)
first = timm.create_model("hf-hub:timm/resnet50.a1_in1k", pretrained=True).eval()
second = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()
results = {
    "timm/resnet50.a1_in1k/features": first.forward_features(picture).mean((2, 3)),
    "timm/resnet50.a1_in1k/logits": first(picture),
    "microsoft/resnet-50/features": second.resnet(picture).pooler_output.flatten(1),
    "microsoft/resnet-50/logits": second(picture).logits,
}
np.savez(Path(__file__).parent / "cvrl" / "public_resnets.npz", **results)
