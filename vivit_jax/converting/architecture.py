"""What a PyTorch ViT computes, beyond what its tensors show."""

import dataclasses
from typing import Literal

from vidjax.converting.resize import Interpolation
from vidjax.data.inputs.pixels import Rgb

type PixelRange = tuple[Rgb, Rgb]  # The mean and the deviation, for RGB in [0, 1].

SYMMETRIC_RANGE: PixelRange = ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
IMAGENET_RANGE: PixelRange = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
CLIP_RANGE: PixelRange = ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711))

# timm's names, and two for the classifiers of transformers' DINOv2 and CLIP.
SourcePooling = Literal["token", "avg", "max", "avgmax", "map", "token_and_avg", "avg_without_norm"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture:
    """From the config.json beside a file, or else by its family's convention.

    Attributes:
        num_heads: None if there is no config.
        activation: by the library's name for it.
        rotary_base: None for a model with a position table.
        interpolation: how its own code resizes that table. A plain ViT's is ViViT's.
        clip_size: the (T, H, W) that it was trained on, if stated. T is 1 for images.
        states_pixel_range: False if `pixel_range` is only the convention.
    """

    num_heads: int | None = None
    activation: str = "gelu"
    norm_epsilon: float = 1e-6
    pooling: SourcePooling = "token"
    rotary_base: float | None = None
    interpolation: Interpolation = "linear"
    clip_size: tuple[int, int, int] | None = None
    pixel_range: PixelRange = SYMMETRIC_RANGE
    states_pixel_range: bool = False


def height_and_width(size: int | list[int]) -> tuple[int, int]:
    height, width = (size, size) if isinstance(size, int) else size
    return height, width
