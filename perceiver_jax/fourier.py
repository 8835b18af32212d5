"""Fourier position features. A coordinate x in [-1, 1] becomes x, sin(pi f x) and cos(pi f x) for each f."""

from collections.abc import Sequence
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from perceiver_jax.tokens import Tokens
from vidjax.errors import UserError, check_choice

Spacing = Literal["linear", "log"]


def frequencies(num_bands: int, max_resolution: float, spacing: Spacing) -> np.ndarray:
    """The bands, from 1 to the Nyquist frequency. The paper's first version spaces them logarithmically."""
    check_choice("spacing", spacing, Spacing)
    if num_bands < 0:
        raise UserError(f"num_bands must be 0 or more, not {num_bands}.")
    if max_resolution <= 0:
        raise UserError(f"max_resolution must be positive, not {max_resolution}.")
    if spacing == "linear":
        return np.linspace(1, max_resolution / 2, num_bands)
    return np.geomspace(1, max_resolution / 2, num_bands)


def fourier_features(positions: jax.Array, bands: np.ndarray) -> jax.Array:
    """Maps coordinates [..., d] to [..., d(2K + 1)]: the coordinates, all the sines, then all the cosines."""
    phases = positions[..., None].astype(jnp.float32) * (np.pi * bands)  # [..., d, K]
    phases = phases.reshape(*positions.shape[:-1], -1)
    return jnp.concatenate([positions, jnp.sin(phases), jnp.cos(phases)], axis=-1)


def on_grid(
    data: jax.Array, num_bands: int, spacing: Spacing, max_resolution: Sequence[float] | None = None
) -> Tokens:
    """Attaches the Fourier features of its grid to data [B, *grid, channels].

    Coordinates run from -1 to 1 over the crop. The resolution of an axis is its length unless given.
    """
    *grid, data_channels = data.shape[1:]
    axes = []
    for length, resolution in zip(grid, max_resolution or grid, strict=True):
        # NumPy computes these in float64, since the phases reach hundreds of radians.
        coordinates = np.linspace(-1, 1, length)[:, None]
        phases = np.pi * coordinates * frequencies(num_bands, resolution, spacing)
        features = np.concatenate([coordinates, np.sin(phases), np.cos(phases)], axis=-1)
        axes.append(features.astype(np.float32))
    return Tokens(data, axes, _official_channel_order(data_channels, len(grid), num_bands))


def _official_channel_order(data_channels: int, num_axes: int, num_bands: int) -> tuple[int, ...]:
    """Reorders features that are stored axis by axis into the order of `fourier_features`."""
    axis_width = 2 * num_bands + 1
    channels = data_channels + np.arange(num_axes * axis_width).reshape(num_axes, axis_width)
    coordinates, sines, cosines = np.split(channels, [1, 1 + num_bands], axis=1)
    order = np.concatenate([np.arange(data_channels), coordinates.ravel(), sines.ravel(), cosines.ravel()])
    return tuple(order.tolist())
