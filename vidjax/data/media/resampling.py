"""Changes the sample rate of audio, so that a span comes out as that part of the whole would."""

import math
from collections.abc import Callable

import av
import numpy as np

from vidjax.data.media import limits

_FILTER_MARGIN = 0.05  # Seconds read on each side of a span, for the resampling filter.


def resampled_length(length: int, rate: int, new_rate: int) -> int:
    return -(-length * new_rate // rate)


def resample_span(
    read: Callable[[int, int | None], np.ndarray], rate: int, new_rate: int, first: int, count: int | None
) -> np.ndarray:
    """float32 [count] from sample `first`, both counted at `new_rate`. With no count, up to the end.

    `read(begin, end)` gives samples at `rate`: silence before sample 0, and fewer where the audio ends.
    """
    # Begin where the two sample grids meet.
    steps_per_second = math.gcd(rate, new_rate)
    step = math.floor((first / new_rate - _FILTER_MARGIN) * steps_per_second)
    lead = first - step * new_rate // steps_per_second
    end = None
    if count is not None:
        limits.check_result_size(math.ceil(count * max(rate / new_rate, 1)) * 4)
        end = math.ceil(((first + count) / new_rate + _FILTER_MARGIN) * rate)
    samples = read(step * rate // steps_per_second, end)
    if count is None:
        count = max(0, resampled_length(len(samples), rate, new_rate) - lead)
    limits.check_result_size(count * 4)
    result = np.zeros(count, np.float32)
    resampled = resample(samples, rate, new_rate)[lead : lead + count]
    result[: len(resampled)] = resampled
    return result


def resample(samples: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    if rate == new_rate or not len(samples):
        return samples
    resampler = av.AudioResampler("flt", "mono", new_rate)
    frames = []
    for chunk in np.split(samples, range(2**20, len(samples), 2**20)):
        frame = av.AudioFrame.from_ndarray(chunk[None], format="flt", layout="mono")
        frame.sample_rate = rate
        frames += resampler.resample(frame)
    frames += resampler.resample(None)
    return np.concatenate([samples[:0], *(frame.to_ndarray()[0] for frame in frames)])
