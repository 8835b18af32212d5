"""The named sizes, which are those of the image ViTs that ViViT starts from."""

import dataclasses
from typing import Literal

from vidjax.errors import check_choice
from vidjax.layers import Gelu, TransformerShape

Size = Literal["Ti", "S", "B", "L", "H"]

SIZES: dict[Size, TransformerShape] = {
    "Ti": TransformerShape(width=192, depth=12, num_heads=3, mlp_width=768),
    "S": TransformerShape(width=384, depth=12, num_heads=6, mlp_width=1536),
    "B": TransformerShape(width=768, depth=12, num_heads=12, mlp_width=3072),
    "L": TransformerShape(width=1024, depth=24, num_heads=16, mlp_width=4096),
    "H": TransformerShape(width=1280, depth=32, num_heads=16, mlp_width=5120),
}


def transformer_shape(size: Size, gelu: Gelu, norm_epsilon: float, **sizes: int | None) -> TransformerShape:
    """The named size, with each of `sizes` that is not None in place of its own."""
    check_choice("size", size, Size)
    given = {name: value for name, value in sizes.items() if value is not None}
    return dataclasses.replace(SIZES[size], gelu=gelu, norm_epsilon=norm_epsilon, **given)
