"""Fourier features of position (section 3.2)."""

from collections.abc import Sequence
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from perceiver_jax.tokens import Tokens
from vidjax.errors import UserError, check_choice

Spacing = Literal["linear", "log"]


def frequencies(num_bands: int, max_resolution: float, spacing: Spacing) -> np.ndarray:
    """From 1 to half of the resolution. The paper's first version spaces them logarithmically."""
    check_choice("spacing", spacing, Spacing)
    if num_bands < 0 or max_resolution <= 0:
        raise UserError(
            f"num_bands={num_bands} cannot be negative, and max_resolution={max_resolution} must be positive."
        )
    return (np.linspace if spacing == "linear" else np.geomspace)(1, max_resolution / 2, num_bands)


def fourier_features(positions: jax.Array, bands: np.ndarray) -> jax.Array:
    """Maps coordinates [..., d] to [..., d(2K + 1)]: the coordinates, all the sines, then all the cosines."""
    phases = (positions[..., None].astype(jnp.float32) * (np.pi * bands)).reshape(*positions.shape[:-1], -1)
    return jnp.concatenate([positions, jnp.sin(phases), jnp.cos(phases)], axis=-1)


def on_grid(
    data: jax.Array, num_bands: int, spacing: Spacing, max_resolution: Sequence[float] | None = None
) -> Tokens:
    """Gives data [B, *grid, c] the features of its grid, in the channel order of `fourier_features`.

    Coordinates run from -1 to 1 over the crop. The resolution of an axis is its length unless given.
    """
    *grid, channels = data.shape[1:]
    axes = []
    for length, resolution in zip(grid, max_resolution or grid, strict=True):
        # In float64 on the host: phases reach hundreds of radians.
        coordinates = np.linspace(-1, 1, length)[:, None]
        phases = np.pi * coordinates * frequencies(num_bands, resolution, spacing)
        axes.append(np.concatenate([coordinates, np.sin(phases), np.cos(phases)], axis=-1).astype(np.float32))
    columns = channels + np.arange(len(grid) * (2 * num_bands + 1)).reshape(len(grid), -1)
    order = np.concatenate(
        [np.arange(channels), *(part.ravel() for part in np.split(columns, [1, 1 + num_bands], axis=1))]
    )
    return Tokens(data, axes, order)
