"""Reads the official TensorFlow checkpoints, and the 2-D ResNets of timm, torchvision and transformers."""

import re
from typing import Any

from vidjax.converting import naming
from vidjax.converting.containers import Container
from vidjax.converting.family import Layout
from vidjax.converting.ledger import Ledger
from vidjax.converting.naming import under
from vidjax.converting.source import Source
from vidjax.data.inputs.images import IMAGENET_MEAN, IMAGENET_STD
from vidjax.errors import UserError, listing
from vidjax.model.blueprint import Weights

STEM_KERNEL = "backbone/stem/conv/kernel"
UNIT_MEAN = (0.0, 0.0, 0.0)
UNIT_STD = (1.0, 1.0, 1.0)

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


def official_block(ledger: Ledger, prefix: str) -> Weights:
    weights: Weights = {}
    for number, part in enumerate(_PARTS):
        if part != "shortcut" or f"{prefix}/_shortcut_conv/kernel" in ledger:
            weights |= under(
                part, _official_unit(ledger, f"{prefix}/_{part}_conv", f"{prefix}/_norm{number}")
            )
    return weights


def _read_official(ledger: Ledger, container: Container) -> Source:
    ledger.rename(r"/\.ATTRIBUTES/VARIABLE_VALUE$", "")
    ledger.drop(r"model/layer_with_weights-\d+/\w+", "the projection head serves only pretraining")
    ledger.drop(r"optimizer/.*|.*\.OPTIMIZER_SLOT.*|save_counter|global_step", "the state of training")
    stem = _official_unit(ledger, f"{_LAYER}0", f"{_LAYER}1")
    stages: list[list[Weights]] = []
    last_layer = max((int(match[1]) for match in ledger.find(rf"{_LAYER}(\d+)/.*")), default=2)
    for number in range(2, last_layer + 1):
        block = official_block(ledger, f"{_LAYER}{number}")
        if "shortcut/conv/kernel" in block or not stages:
            stages.append([])
        stages[-1].append(block)
    source = _assemble(ledger, stem, stages, "same")
    source.mean = UNIT_MEAN
    source.std = UNIT_STD
    return source


def _official_unit(ledger: Ledger, conv: str, norm: str) -> Weights:
    statistics = {name: ledger.take(f"{norm}/{theirs}") for name, theirs in _NORM_NAMES.items()}
    return {"conv/kernel": ledger.take(f"{conv}/kernel"), **under("norm", statistics)}


def _read_resnet(ledger: Ledger, container: Container) -> Source:
    """A 2-D ResNet's kernels come back with one tap along time."""
    for pattern, replacement in _TRANSFORMERS_NAMES.items():
        ledger.rename(pattern, replacement)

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
    source = _assemble(ledger, unit("conv1", "bn1"), stages, "symmetric")
    if "fc.weight" in ledger:
        source.weights |= under("head", naming.torch_dense(ledger, "fc"))
    naming.describe_head(source, config)
    timm = config.get("pretrained_cfg", config)
    if container.preprocessor:
        source.mean, source.std = naming.processor_range(container.preprocessor)
    elif "mean" in timm:
        source.mean = naming.rgb(timm["mean"])
        source.std = naming.rgb(timm["std"])
    else:
        source.mean = IMAGENET_MEAN
        source.std = IMAGENET_STD
        source.assumed.append("ImageNet's pixel mean and deviation")
    return source


OFFICIAL = Layout(rf"{_LAYER}0/kernel(/\.ATTRIBUTES/VARIABLE_VALUE)?", _read_official)
RESNET = Layout(
    r"(layer1\.0\.conv3|(resnet\.)?encoder\.stages\.0\.layers\.0\.layer\.2\.convolution)\.weight",
    _read_resnet,
)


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


def _assemble(ledger: Ledger, stem: Weights, stages: list[list[Weights]], padding: str) -> Source:
    if len(stages) != 4:
        raise UserError(
            f"The checkpoint {ledger.source} is incomplete: it has {len(stages)} stages, not four."
        )
    weights = under("stem", stem)
    for stage, blocks in enumerate(stages):
        for index, block in enumerate(blocks):
            weights |= under(f"stages/{stage}/{index}", block)
    taps, *_, channels, width = stem["conv/kernel"].shape
    settings = {
        "input_shape": (16, 224, 224, channels),
        "blocks": tuple(map(len, stages)),
        "stem_width": width,
        "padding": padding,
    }
    return Source(ledger.source, under("backbone", weights), settings, is_image=taps == 1)
