"""Perceptual fingerprints, which stay close when a recording is re-encoded or resized."""

import contextlib
from typing import NamedTuple

import numpy as np
from PIL import Image

from vidjax.data import sampling
from vidjax.data.examples import Example
from vidjax.errors import MediaError

NUM_HASHED = 4  # Frames, or stretches of a spectrogram.
HASH_BYTES = 8 * NUM_HASHED
LAYOUT_BYTES = 48
_SIDE = 32
_SAMPLE_RATE = 8000
_MAX_SECONDS = 30.0
_WINDOW = 256


class Fingerprint(NamedTuple):
    """Attributes:
    hashes: uint8 [HASH_BYTES], the pHashes of four frames spread over the recording.
    layout: uint8 [LAYOUT_BYTES], the colours of their mean on a 4x4 grid, which is mostly background.
    """

    hashes: np.ndarray
    layout: np.ndarray


def of_images(example: Example) -> bytes:
    with contextlib.closing(example.storage.footage(example.path, 25.0)) as video:
        first = video.timestamps[0]
        times = first + (np.arange(NUM_HASHED) + 0.5) / NUM_HASHED * (video.duration - first)
        indices = sampling.frames_at(video.timestamps, times)
        frames = video.read(indices, size=(_SIDE, _SIDE), precise=True)
    layout = frames.reshape(NUM_HASHED, 4, _SIDE // 4, 4, _SIDE // 4, 3).mean(axis=(0, 2, 4))
    return _pack(list(frames), layout)


def of_audio(example: Example) -> bytes:
    """The same, of a spectrogram of the first half minute. Its layout is 8 times by 6 bands."""
    samples = example.storage.audio(example.path, _SAMPLE_RATE, 0.0, _MAX_SECONDS)
    loud = np.flatnonzero(np.abs(samples) > 0.05 * np.abs(samples).max())
    if not len(loud):
        raise MediaError(f"{example.path}: it is silent")
    # Encoders add silence at both ends.
    samples = np.pad(samples[loud[0] : loud[-1] + 1], _WINDOW)
    windows = np.lib.stride_tricks.sliding_window_view(samples, _WINDOW)[:: _WINDOW // 8]
    magnitudes = np.abs(np.fft.rfft(windows * np.hanning(_WINDOW)))[:, : 3 * _WINDOW // 8]  # Up to 3 kHz.
    spectrogram = Image.fromarray(np.sqrt(magnitudes).astype(np.float32))

    def shrunk(width: int, height: int) -> np.ndarray:
        levels = np.asarray(spectrogram.resize((width, height), Image.Resampling.BILINEAR))
        return 255 * levels / (levels.max() or 1)

    return _pack(np.split(shrunk(_SIDE, NUM_HASHED * _SIDE).astype(np.uint8), NUM_HASHED), shrunk(6, 8))


def unpack(rows: list[bytes]) -> Fingerprint:
    """Each field gains a leading axis, with a row for each fingerprint."""
    table = np.frombuffer(b"".join(rows), np.uint8).reshape(len(rows), HASH_BYTES + LAYOUT_BYTES)
    return Fingerprint(table[:, :HASH_BYTES], table[:, HASH_BYTES:])


def _pack(images: list[np.ndarray], layout: np.ndarray) -> bytes:
    import imagehash

    bits = [imagehash.phash(Image.fromarray(image)).hash for image in images]
    return np.packbits(bits).tobytes() + np.round(layout).astype(np.uint8).tobytes()
