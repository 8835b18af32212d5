"""R3D's layouts, and how a 2-D ResNet's kernels are inflated."""

import dataclasses
from typing import ClassVar

from cvrl_jax.converting.layouts import OFFICIAL, RESNET
from cvrl_jax.model import BLOCKS, R3D
from vidjax.converting.containers import Container
from vidjax.converting.family import Family, holding
from vidjax.converting.resize import KernelInit, extend_in_time
from vidjax.converting.source import Source
from vidjax.errors import UserError, check_choice
from vidjax.model.blueprint import Weights
from vidjax.model.calls import Call

_BASIC_BLOCK_KERNELS = ("layer1.0.conv2.weight", "stages.0.layers.0.layer.1.convolution.weight")


@dataclasses.dataclass(frozen=True)
class R3DFamily(Family, backbone=R3D):
    """See `convert` for the option."""

    kernel_init: KernelInit = "inflate"

    layouts = (OFFICIAL, RESNET)
    shorthands: ClassVar = {"depth": {depth: {"blocks": blocks} for depth, blocks in BLOCKS.items()}}
    size_arguments = ("depth", "blocks")
    fixed = ("blocks", "stem_width", "padding", "zero_init_residual")

    def __post_init__(self) -> None:
        check_choice("kernel_init", self.kernel_init, KernelInit)

    def unrecognised(self, container: Container) -> UserError:
        has_basic_blocks = any(name.endswith(_BASIC_BLOCK_KERNELS) for name in container.tensors)
        found = "It holds a ResNet of basic blocks." if has_basic_blocks else holding(container)
        return UserError(
            f"The checkpoint {container.name} is neither an R3D nor a ResNet of bottleneck blocks, such as "
            f"timm/resnet50.a1_in1k. {found}"
        )

    def resize(self, source: Source, backbone: Call, shapes: Weights, *, for_training: bool) -> None:
        for name, kernel in source.weights.items():
            if name in shapes and kernel.ndim == 5 and len(kernel) == 1:
                num_taps = shapes[name].shape[0]
                source.weights[name] = extend_in_time(kernel[0], num_taps, self.kernel_init)
