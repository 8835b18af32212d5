"""The layouts of pretrained video transformers. They are tried before all others."""

from vidjax.converting.family import Layout
from vivit_jax.converting.video_layouts.videomae import VIDEOMAE
from vivit_jax.converting.video_layouts.vivit import VIVIT
from vivit_jax.converting.video_layouts.vjepa2 import VJEPA2

LAYOUTS: tuple[Layout, ...] = (VIVIT, VIDEOMAE, VJEPA2)
