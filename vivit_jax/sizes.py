"""The named sizes, which are those of the image ViTs that ViViT starts from."""

from typing import Literal

from vidjax.layers import TransformerShape

Size = Literal["Ti", "S", "B", "L", "H"]

SIZES: dict[Size, TransformerShape] = {
    "Ti": TransformerShape(width=192, depth=12, num_heads=3, mlp_width=768),
    "S": TransformerShape(width=384, depth=12, num_heads=6, mlp_width=1536),
    "B": TransformerShape(width=768, depth=12, num_heads=12, mlp_width=3072),
    "L": TransformerShape(width=1024, depth=24, num_heads=16, mlp_width=4096),
    "H": TransformerShape(width=1280, depth=32, num_heads=16, mlp_width=5120),
}
