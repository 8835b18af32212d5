"""Run by PEER_PYTHON: writes small random image ViTs with transformers and timm, and their outputs.

python write_image_vits.py FOLDER            every case of image_vit_cases.py
python write_image_vits.py FOLDER HUB_NAME   the outputs of a released DINOv2
"""

import copy
import json
import pathlib
import sys

import numpy as np
import timm
import torch
import transformers
from image_vit_cases import OTHER_GRID, TIMM_CASES, TRANSFORMERS_CASES

torch.set_num_threads(1)
torch.set_grad_enabled(False)
torch.manual_seed(0)
transformers.logging.disable_progress_bar()


def perturb(model):
    """So that no scale is one, no bias is zero and no table is smooth."""
    for parameter in model.parameters():
        parameter.add_(0.2 * torch.randn_like(parameter))
    return model.eval()


def record(folder, run, sizes):
    arrays = {}
    for name, size in zip(("own", "other"), sizes, strict=True):
        images = torch.randn(2, 3, *size)
        arrays[f"{name}_images"] = images.permute(0, 2, 3, 1).numpy()
        arrays[f"{name}_outputs"] = run(images).numpy()
    np.savez(folder.with_suffix(".npz"), **arrays)


def transformers_outputs(model, images):
    name = type(model).__name__
    if name in ("CLIPModel", "SiglipModel", "CLIPVisionModelWithProjection"):
        model = model.vision_model
    if name == "ViTMAEForPreTraining":
        model.vit.embeddings.config.mask_ratio = 0.0
        return model.vit(images, interpolate_pos_encoding=True).last_hidden_state[:, 0]
    options = {} if name.lower().startswith("dino") else {"interpolate_pos_encoding": True}
    outputs = model(pixel_values=images, **options)
    return outputs["logits"] if "logits" in outputs else outputs["pooler_output"]


def write_transformers(folder, class_name, options):
    model_class = getattr(transformers, class_name)
    model = perturb(model_class(model_class.config_class(**copy.deepcopy(options))))
    model.save_pretrained(folder)
    side = options.get("vision_config", options)["image_size"]
    patch = options.get("vision_config", options)["patch_size"]
    sizes = ((side, side), (OTHER_GRID[0] * patch, OTHER_GRID[1] * patch))
    record(folder, lambda images: transformers_outputs(model, images), sizes)


def write_timm(folder, name, options):
    model = perturb(timm.create_model(name, dynamic_img_size=True, **options))
    timm.models._hub.save_for_hf(model, folder, model_args=options, safe_serialization=True)
    record(
        folder, model, (options["img_size"], tuple(length * options["patch_size"] for length in OTHER_GRID))
    )


def describe_timm(name):
    """What a full-size model's tensors would not show."""
    with torch.device("meta"):
        model = timm.create_model(name, depth=1)
    block = model.blocks[0]
    return block.attn.num_heads, type(block.mlp.act).__name__, block.norm1.eps, model.global_pool


root = pathlib.Path(sys.argv[1])
if len(sys.argv) > 2:
    released = transformers.AutoModel.from_pretrained(sys.argv[2]).eval()
    record(root / "released", lambda images: released(images).pooler_output, ((224, 224), (98, 126)))
else:
    for case, arguments in TRANSFORMERS_CASES.items():
        write_transformers(root / case, *arguments)
    for case, arguments in TIMM_CASES.items():
        write_timm(root / case, *arguments)
    names = timm.list_models(["deit3_*", "vit_*_dinov[23]*", "vit_*_clip_*", "vit_*_siglip_*"])
    (root / "timm_architectures.json").write_text(json.dumps({name: describe_timm(name) for name in names}))
