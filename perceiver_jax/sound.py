"""The modalities of sound. Both take mono waveforms [B, samples, 1]."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from perceiver_jax.fourier import Spacing, fourier_features, frequencies, on_grid
from perceiver_jax.modalities import Modality
from perceiver_jax.tokens import Tokens
from vidjax.errors import UserError
from vidjax.layers import matmul

_DYNAMIC_RANGE = 1e-6  # In power: 60 dB below a clip's loudest cell is silence.


class RawAudio(Modality):
    """A token is a run of samples, and the features of its time.

    Args:
        amplitude_bands: Fourier features of each sample's value, as in the paper's first version.
    """

    def __init__(
        self,
        *,
        input_shape: tuple[int, ...],
        samples_per_token: int = 128,
        num_bands: int = 64,
        amplitude_bands: int = 0,
        amplitude_resolution: float = 256.0,
        spacing: Spacing = "linear",
        rngs: nnx.Rngs,
    ):
        if samples_per_token < 1 or input_shape[0] % samples_per_token:
            raise UserError(
                f"samples_per_token={samples_per_token} does not divide a clip's {input_shape[0]} samples."
            )
        self.samples_per_token, self.num_bands, self.spacing = samples_per_token, num_bands, spacing
        self.amplitude = (amplitude_bands, amplitude_resolution, spacing)
        self.channels = samples_per_token * (2 * amplitude_bands + 1) + 2 * num_bands + 1

    def __call__(self, sound: jax.Array, key: jax.Array | None) -> list[Tokens]:
        runs = sound.reshape(len(sound), -1, self.samples_per_token)
        return [on_grid(fourier_features(runs, frequencies(*self.amplitude)), self.num_bands, self.spacing)]


class MelSpectrogram(Modality):
    """A log-mel spectrogram of `num_frames` x `num_bins` cells, in patches, with SpecAugment in training.

    Levels are relative to the clip's loudest cell, from -1 (60 dB below it, or silence) to 1.

    Args:
        sample_rate: that of the inputs. It only places the mel scale.
        patch_size: (frames, bins) in a token.
        time_mask: the most of the frames that each of two masks may blank; likewise `frequency_mask`.
    """

    def __init__(
        self,
        *,
        input_shape: tuple[int, ...],
        sample_rate: int = 48_000,
        num_frames: int = 75,
        num_bins: int = 64,
        patch_size: tuple[int, int] = (1, 1),
        num_bands: int = 64,
        time_mask: float = 0.1,
        frequency_mask: float = 0.15,
        rngs: nnx.Rngs,
    ):
        if (
            min(num_frames, num_bins, *patch_size) < 1
            or num_frames % patch_size[0]
            or num_bins % patch_size[1]
            or input_shape[0] < num_frames
        ):
            raise UserError(
                f"patch_size={patch_size} must divide {num_frames} frames and {num_bins} bins, of "
                f"{input_shape[0]} samples."
            )
        self.sample_rate, self.grid, self.patch_size = sample_rate, (num_frames, num_bins), patch_size
        self.num_bands, self.masks = num_bands, (time_mask, frequency_mask)
        self.channels = patch_size[0] * patch_size[1] + 2 * (2 * num_bands + 1)

    def __call__(self, sound: jax.Array, key: jax.Array | None) -> list[Tokens]:
        levels = self.spectrogram(sound[..., 0])
        if key is not None:
            levels = self._spec_augment(key, levels)
        (frames, bins), (time_step, bin_step) = self.grid, self.patch_size
        patches = levels.reshape(-1, frames // time_step, time_step, bins // bin_step, bin_step).swapaxes(
            2, 3
        )
        return [on_grid(patches.reshape(*patches.shape[:3], -1), self.num_bands, "linear")]

    def spectrogram(self, sound: jax.Array) -> jax.Array:
        """Maps [B, samples] to [B, frames, bins], with Hann windows that overlap by half."""
        (num_frames, num_bins), hop = self.grid, sound.shape[1] // self.grid[0]
        padded = jnp.pad(
            sound[:, : num_frames * hop].astype(jnp.float32), ((0, 0), (hop // 2, hop - hop // 2))
        )
        halves = padded.reshape(len(sound), num_frames + 1, hop)
        windows = jnp.concatenate([halves[:, :-1], halves[:, 1:]], axis=-1) * np.hanning(2 * hop)
        power = matmul(jnp.abs(jnp.fft.rfft(windows)) ** 2, _mel_filters(hop + 1, num_bins, self.sample_rate))
        relative = power / jnp.maximum(power.max(axis=(1, 2), keepdims=True), 1e-12)
        return 1 - 2 * jnp.log(jnp.maximum(relative, _DYNAMIC_RANGE)) / np.log(_DYNAMIC_RANGE)

    def _spec_augment(self, key: jax.Array, levels: jax.Array) -> jax.Array:
        blank = levels.mean(axis=(1, 2), keepdims=True)
        for axis, most, (share, place) in zip(
            (1, 2), self.masks, jax.random.uniform(key, (2, 2, len(levels), 2, 1)), strict=True
        ):
            centres, width = (np.arange(levels.shape[axis]) + 0.5) / levels.shape[axis], most * share
            masked = (jnp.abs(centres - (width / 2 + place * (1 - width))) < width / 2).any(axis=1)
            levels = jnp.where(jnp.expand_dims(masked, 3 - axis), blank, levels)
        return levels


def _mel_filters(num_frequencies: int, num_bins: int, sample_rate: int) -> np.ndarray:
    """Triangles [frequencies, bins], evenly spaced on the HTK mel scale up to half of the rate."""
    mels = np.log1p(np.linspace(0, sample_rate / 2, num_frequencies) / 700)
    centres, step = np.linspace(0, mels[-1], num_bins + 2, retstep=True)
    return np.maximum(0, 1 - np.abs(mels[:, None] - centres[1:-1]) / step).astype(np.float32)
