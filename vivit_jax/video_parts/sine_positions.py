"""VideoMAE's positions: Vaswani et al., "Attention Is All You Need", 2017, section 3.5."""

import jax
import jax.numpy as jnp
import numpy as np

from vivit_jax.positions import Positions

_BASE = 10_000


class FlatSinePositions(Positions):
    """Fixed sines and cosines of each patch's index, counted along time, then rows, then columns.

    As in VideoMAE's code, a clip of another shape is counted afresh, and nothing is interpolated.
    """

    def __call__(self, patches: jax.Array, table: jax.Array | None) -> jax.Array:
        width = patches.shape[-1]
        channels = np.arange(width)
        frequencies = _BASE ** -(2 * (channels // 2) / width)
        index = np.arange(np.prod(self.grid.size)).reshape(*self.grid.size, 1)
        # In NumPy's float64: the angles reach thousands of radians, where float32 is off by 1e-4.
        angles = index * frequencies  # [time, row, column, D]
        waves = np.where(channels % 2 == 0, np.sin(angles), np.cos(angles))
        return patches + self.grid.arrange(jnp.asarray(waves, patches.dtype))
