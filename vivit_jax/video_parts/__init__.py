"""The parts that pretrained video transformers need. `vivit_jax` exports each name in `__all__`."""

__all__: list[str] = []
