"""Maps HLG and PQ video (ITU-R BT.2100) to SDR, by a fixed curve that ignores the file's light levels.

FFmpeg's scaler can map HDR too, but takes seconds to set up, and each random crop needs a new one.
"""

import functools

import numpy as np

PQ = 16  # The codes of transfer functions and primaries are those of ITU-T H.273.
HLG = 18
PIXEL_FORMAT = "gbrp12le"

_MAX_CODE = 255 << 4  # The scaler widens samples by a shift, so this is its white.
_REFERENCE_WHITE = 203.0  # cd/m², which becomes SDR's white.
_HLG_PEAK = 1000.0  # cd/m², the display for which HLG's system gamma is 1.2.
_HLG_GAMMA = 1.2
_SDR_GAMMA = 2.4
_KNEE = 0.8  # Light above this fraction of reference white is compressed, so that highlights keep detail.
_STEPS_TO_WHITE = 2**14  # Of the table that encodes linear light.
_NUM_STEPS = 2**16
_PIXELS_AT_ONCE = 2**14  # The intermediate arrays then stay in the CPU's cache.

# From linear RGB to linear BT.709.
_FROM_BT2020 = ((1.6605, -0.5876, -0.0728), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1187))
_FROM_DISPLAY_P3 = ((1.2249, -0.2249, 0.0), (-0.0421, 1.0421, 0.0), (-0.0196, -0.0786, 1.0983))
_FROM_BT709 = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))
_GAMUT_MATRICES = {1: _FROM_BT709, 12: _FROM_DISPLAY_P3}


def to_sdr(channels: list[np.ndarray], transfer: int, primaries: int) -> np.ndarray:
    """Maps the red, green and blue planes of `PIXEL_FORMAT`, each uint16 [H, W], to uint8 [H, W, 3]."""
    height, width = channels[0].shape
    light_of_code = _light_table(transfer)
    matrix = np.array(_GAMUT_MATRICES.get(primaries, _FROM_BT2020), np.float32) * _STEPS_TO_WHITE
    rgb = np.empty((height, width, 3), np.uint8)
    num_rows = max(1, _PIXELS_AT_ONCE // width)
    for top in range(0, height, num_rows):
        rows = slice(top, top + num_rows)
        codes = np.array([channel[rows] for channel in channels], np.intp).reshape(3, -1)
        light = light_of_code.take(codes, mode="clip")  # [3, pixels]
        steps = (light.T @ matrix.T).astype(np.intp)  # [pixels, 3]
        # Clipping the index also clips the colours that BT.709 cannot show.
        _sdr_table().take(steps, mode="clip", out=rgb[rows].reshape(-1, 3))
    return rgb


@functools.cache
def _light_table(transfer: int) -> np.ndarray:
    """The light that each code stands for, with reference white at 1."""
    signal = np.arange(_MAX_CODE + 1) / _MAX_CODE
    light = _pq_light(signal) if transfer == PQ else _hlg_light(signal)
    return (light / _REFERENCE_WHITE).astype(np.float32)


def _pq_light(signal: np.ndarray) -> np.ndarray:
    """In cd/m²."""
    power = signal ** (1 / 78.84375)
    ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
    return 10_000 * ratio ** (1 / 0.1593017578125)


def _hlg_light(signal: np.ndarray) -> np.ndarray:
    """In cd/m². The system gamma goes on each channel, as in zimg by default, so one table holds it."""
    highlights = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene_light = np.where(signal <= 0.5, signal**2 / 3, highlights)
    return _HLG_PEAK * scene_light**_HLG_GAMMA


@functools.cache
def _sdr_table() -> np.ndarray:
    """The 8-bit level of each step of linear light."""
    light = np.arange(_NUM_STEPS) / _STEPS_TO_WHITE
    excess = np.maximum(light - _KNEE, 0)
    compressed = np.minimum(light, _KNEE) + excess / (1 + excess / (1 - _KNEE))
    return np.round(255 * compressed ** (1 / _SDR_GAMMA)).astype(np.uint8)
