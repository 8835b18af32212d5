"""Moved to `vidjax.layers.matmuls`."""

from vidjax.layers.matmuls import matmul

__all__ = ["matmul"]
