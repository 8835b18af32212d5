"""The two audio modalities of the paper's AudioSet experiments. Both take mono waveforms [B, samples, 1]."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from perceiver_jax.fourier import Spacing, fourier_features, frequencies, on_grid
from perceiver_jax.modalities import Modality, extract_patches
from perceiver_jax.tokens import Tokens
from vidjax.errors import UserError
from vidjax.layers import matmul

# Power below this fraction of a clip's loudest cell, which is 60 dB down, counts as silence.
_SILENCE = 1e-6
_MASKS_PER_AXIS = 2


class RawAudio(Modality):
    """A token is `samples_per_token` consecutive samples, and the Fourier features of their time.

    Args:
        amplitude_bands: adds Fourier features of each sample's value, as in the paper's first version.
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
        num_samples = input_shape[0]
        if samples_per_token < 1 or num_samples % samples_per_token:
            raise UserError(
                f"samples_per_token={samples_per_token} does not divide a clip's {num_samples} samples."
            )
        self.samples_per_token = samples_per_token
        self.num_bands = num_bands
        self.amplitude_bands = amplitude_bands
        self.amplitude_resolution = amplitude_resolution
        self.spacing = spacing
        data_channels = samples_per_token * (2 * amplitude_bands + 1)
        time_channels = 2 * num_bands + 1
        self.channels = data_channels + time_channels

    def __call__(self, audio: jax.Array, key: jax.Array | None) -> list[Tokens]:
        segments = audio.reshape(len(audio), -1, self.samples_per_token)
        bands = frequencies(self.amplitude_bands, self.amplitude_resolution, self.spacing)
        data = fourier_features(segments, bands)  # With no bands, these are just the samples.
        return [on_grid(data, self.num_bands, self.spacing)]


class MelSpectrogram(Modality):
    """A token is a patch of a log-mel spectrogram of `num_frames` x `num_bins`. Training adds SpecAugment.

    Levels are relative to the clip's loudest cell, from -1 (60 dB below it, or silence) to 1.

    Args:
        sample_rate: the sample rate of the inputs. It is used only to place the mel filters.
        patch_size: the (frames, bins) in a token.
        time_mask: the largest fraction of the frames that each of two masks may cover.
        frequency_mask: the same for the bins.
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
        patch_frames, patch_bins = patch_size
        if min(num_frames, num_bins, *patch_size) < 1 or num_frames % patch_frames or num_bins % patch_bins:
            raise UserError(f"patch_size={patch_size} must divide {num_frames} frames and {num_bins} bins.")
        if input_shape[0] < num_frames:
            raise UserError(f"num_frames={num_frames} is more than a clip's {input_shape[0]} samples.")
        self.sample_rate = sample_rate
        self.num_frames = num_frames
        self.num_bins = num_bins
        self.patch_size = patch_size
        self.num_bands = num_bands
        self.time_mask = time_mask
        self.frequency_mask = frequency_mask
        self.channels = patch_frames * patch_bins + 2 * (2 * num_bands + 1)

    def __call__(self, audio: jax.Array, key: jax.Array | None) -> list[Tokens]:
        levels = self.spectrogram(audio[..., 0])
        if key is not None:
            levels = self._spec_augment(key, levels)
        patches = extract_patches(levels[..., None], self.patch_size)
        return [on_grid(patches, self.num_bands, "linear")]

    def spectrogram(self, audio: jax.Array) -> jax.Array:
        """Maps [B, samples] to [B, frames, bins], with Hann windows that overlap by half."""
        hop = audio.shape[1] // self.num_frames
        audio = audio[:, : self.num_frames * hop].astype(jnp.float32)
        audio = jnp.pad(audio, ((0, 0), (hop // 2, hop - hop // 2)))
        half_windows = audio.reshape(len(audio), self.num_frames + 1, hop)
        windows = jnp.concatenate([half_windows[:, :-1], half_windows[:, 1:]], axis=-1)

        power = jnp.abs(jnp.fft.rfft(windows * np.hanning(2 * hop))) ** 2
        mel_power = matmul(power, _mel_filters(hop + 1, self.num_bins, self.sample_rate))

        loudest = jnp.maximum(mel_power.max(axis=(1, 2), keepdims=True), 1e-12)
        relative_power = jnp.maximum(mel_power / loudest, _SILENCE)
        return 1 - 2 * jnp.log(relative_power) / np.log(_SILENCE)

    def _spec_augment(self, key: jax.Array, levels: jax.Array) -> jax.Array:
        """Replaces two random ranges of frames, and two of bins, by the clip's mean level."""
        time_draws, frequency_draws = jax.random.uniform(key, (2, 2, len(levels), _MASKS_PER_AXIS, 1))
        masked_frames = _random_ranges(time_draws, self.num_frames, self.time_mask)
        masked_bins = _random_ranges(frequency_draws, self.num_bins, self.frequency_mask)
        is_masked = masked_frames[:, :, None] | masked_bins[:, None, :]
        return jnp.where(is_masked, levels.mean(axis=(1, 2), keepdims=True), levels)


def _random_ranges(draws: jax.Array, length: int, max_fraction: float) -> jax.Array:
    """A mask [B, length] from uniform draws [2, B, ranges, 1], which give each range's width and position."""
    width_draw, position_draw = draws
    width = max_fraction * width_draw
    centre = width / 2 + position_draw * (1 - width)
    cell_centres = (np.arange(length) + 0.5) / length
    return (jnp.abs(cell_centres - centre) < width / 2).any(axis=1)


def _mel_filters(num_frequencies: int, num_bins: int, sample_rate: int) -> np.ndarray:
    """Triangular filters [frequencies, bins], evenly spaced on the HTK mel scale up to Nyquist."""
    hertz = np.linspace(0, sample_rate / 2, num_frequencies)
    mels = np.log1p(hertz / 700)
    edges, step = np.linspace(0, mels[-1], num_bins + 2, retstep=True)
    centres = edges[1:-1]
    return np.maximum(0, 1 - np.abs(mels[:, None] - centres) / step).astype(np.float32)
