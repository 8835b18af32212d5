"""Reads the official TensorFlow checkpoints, and the 2-D ResNets of timm, torchvision and transformers."""

import re
from typing import Any

from cvrl_jax.model import R3D
from vidjax.converting import naming
from vidjax.converting.containers import Container
from vidjax.converting.ledger import Ledger
from vidjax.converting.naming import under
from vidjax.converting.pretrained import Pretrained
from vidjax.data.inputs.images import IMAGENET_MEAN, IMAGENET_STD
from vidjax.errors import UserError, listing
from vidjax.model.blueprint import Weights
from vidjax.model.calls import Call

STEM_KERNEL = "backbone/stem/conv/kernel"
UNIT_MEAN, UNIT_STD = (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)

_PARTS = ("shortcut", "temporal", "spatial", "expand")  # In the order of the official norms' numbers.
_LAYER = "backbone/layer_with_weights-"
_NORM_NAMES = {"scale": "gamma", "bias": "beta", "mean": "moving_mean", "variance": "moving_variance"}
# From transformers' names to timm's.
_TRANSFORMERS_NAMES: dict[str, Any] = {
    r"^resnet\.": "",
    r"^embedder\.embedder\.convolution": "conv1",
    r"^embedder\.embedder\.normalization": "bn1",
    r"^encoder\.stages\.(\d)\.layers": lambda match: f"layer{int(match[1]) + 1}",
    r"\.layer\.(\d)\.convolution": lambda match: f".conv{int(match[1]) + 1}",
    r"\.layer\.(\d)\.normalization": lambda match: f".bn{int(match[1]) + 1}",
    r"shortcut\.convolution": "downsample.0",
    r"shortcut\.normalization": "downsample.1",
    r"^classifier\.1": "fc",
}


def read_layout(container: Container) -> Pretrained:
    """A 2-D ResNet's kernels come back with one tap along time."""
    ledger = Ledger(container.name, container.tensors)
    ledger.unwrap()
    ledger.rename(r"/\.ATTRIBUTES/VARIABLE_VALUE$", "")
    for pattern, replacement in _TRANSFORMERS_NAMES.items():
        ledger.rename(pattern, replacement)
    if f"{_LAYER}0/kernel" in ledger:
        return _read_official(ledger)
    if "layer1.0.conv3.weight" in ledger:
        return _read_resnet(ledger, container)
    found = "a ResNet of basic blocks" if "layer1.0.conv2.weight" in ledger else listing(container.tensors, 3)
    raise UserError(
        f"The checkpoint {container.name} is neither an R3D nor a ResNet of bottleneck blocks, such as "
        f"timm/resnet50.a1_in1k. It holds: {found or 'nothing'}."
    )


def official_block(ledger: Ledger, prefix: str) -> Weights:
    weights: Weights = {}
    for number, part in enumerate(_PARTS):
        if part != "shortcut" or f"{prefix}/_shortcut_conv/kernel" in ledger:
            weights |= under(
                part, _official_unit(ledger, f"{prefix}/_{part}_conv", f"{prefix}/_norm{number}")
            )
    return weights


def _read_official(ledger: Ledger) -> Pretrained:
    ledger.drop(r"model/layer_with_weights-\d+/\w+", "the projection head serves only pretraining")
    ledger.drop(r"optimizer/.*|.*\.OPTIMIZER_SLOT.*|save_counter|global_step", "the state of training")
    stem = _official_unit(ledger, f"{_LAYER}0", f"{_LAYER}1")
    stages: list[list[Weights]] = []
    for number in range(
        2, max((int(match[1]) for match in ledger.find(rf"{_LAYER}(\d+)/.*")), default=2) + 1
    ):
        block = official_block(ledger, f"{_LAYER}{number}")
        if "shortcut/conv/kernel" in block or not stages:
            stages.append([])
        stages[-1].append(block)
    ledger.close()
    backbone, weights = _assemble(ledger, stem, stages, "same")
    return Pretrained(ledger.source, backbone, weights, None, UNIT_MEAN, UNIT_STD, ledger.dropped, {})


def _official_unit(ledger: Ledger, conv: str, norm: str) -> Weights:
    statistics = {name: ledger.take(f"{norm}/{theirs}") for name, theirs in _NORM_NAMES.items()}
    return {"conv/kernel": ledger.take(f"{conv}/kernel"), **under("norm", statistics)}


def _read_resnet(ledger: Ledger, container: Container) -> Pretrained:
    def unit(conv: str, norm: str) -> Weights:
        kernel = naming.torch_kernel(ledger, conv)[None]
        return {"conv/kernel": kernel, **under("norm", naming.torch_batch_norm(ledger, norm))}

    def block(name: str) -> Weights:
        weights: Weights = {}
        for number, part in enumerate(_PARTS[1:], 1):
            weights |= under(part, unit(f"{name}.conv{number}", f"{name}.bn{number}"))
        if f"{name}.downsample.0.weight" in ledger:
            weights |= under("shortcut", unit(f"{name}.downsample.0", f"{name}.downsample.1"))
        return weights

    config = container.config
    _check_plain(ledger.source, config)
    depths = [
        max((int(match[1]) for match in ledger.find(rf"layer{stage}\.(\d+)\..*")), default=0) + 1
        for stage in range(1, 5)
    ]
    stages = [
        [block(f"layer{stage}.{index}") for index in range(depth)] for stage, depth in enumerate(depths, 1)
    ]
    backbone, weights = _assemble(ledger, unit("conv1", "bn1"), stages, "symmetric")
    if "fc.weight" in ledger:
        weights |= under("head", naming.torch_dense(ledger, "fc"))
    ledger.close()
    labels = naming.label_names(config)
    names = naming.class_names_of(labels) if len(labels) == len(weights.get("head/bias", ())) else None
    timm, assumed = config.get("pretrained_cfg", config), []
    if container.preprocessor:
        mean, std = naming.processor_range(container.preprocessor)
    elif "mean" in timm:
        mean, std = naming.rgb(timm["mean"]), naming.rgb(timm["std"])
    else:
        mean, std, assumed = IMAGENET_MEAN, IMAGENET_STD, ["ImageNet's pixel mean and deviation"]
    return Pretrained(ledger.source, backbone, weights, names, mean, std, ledger.dropped, {}, tuple(assumed))


def _check_plain(source: str, config: dict[str, Any]) -> None:
    """Some ResNets have the usual tensors, and yet compute something else."""
    usual = {"downsample_in_bottleneck": False, "downsample_in_first_stage": False, "hidden_act": "relu"}
    usual |= {"act_layer": "relu", "global_pool": "avg", "output_stride": 32, "aa_layer": None}
    settings = config | config.get("model_args", {})
    unusual = [
        f"{name}={settings[name]!r}" for name, value in usual.items() if settings.get(name, value) != value
    ]
    if not re.fullmatch(r"(tv_)?resnet\d+", architecture := config.get("architecture", "resnet50")):
        unusual.append(f"the architecture {architecture}")
    if unusual:
        raise UserError(f"The checkpoint {source} has {listing(unusual)}, which R3D cannot represent.")


def _assemble(
    ledger: Ledger, stem: Weights, stages: list[list[Weights]], padding: str
) -> tuple[Call, Weights]:
    if len(stages) != 4:
        raise UserError(
            f"The checkpoint {ledger.source} is incomplete: it has {len(stages)} stages, not four."
        )
    weights = under("stem", stem)
    for stage, blocks in enumerate(stages):
        for index, block in enumerate(blocks):
            weights |= under(f"stages/{stage}/{index}", block)
    taps, *_, channels, width = stem["conv/kernel"].shape
    arguments = {"blocks": tuple(map(len, stages)), "stem_width": width, "padding": padding}
    shape = (16 if taps > 1 else 1, 224, 224, channels)
    return Call(R3D, {"input_shape": shape, **arguments}), under("backbone", weights)
