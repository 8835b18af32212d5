"""The layouts of pretrained video transformers. They are tried before all others."""

from vidjax.converting.family import Layout

LAYOUTS: tuple[Layout, ...] = ()
