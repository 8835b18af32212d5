"""Gives each shown frame a time, also where the container's times are missing or jump."""

import numpy as np
from av.video.stream import VideoStream

from vidjax.data.media.packets import NO_TIME, PacketScan

DEFAULT_RATE = 25  # FFmpeg's choice for images and for streams that state none.
# Broadcast streams are spliced, and players carry on across the jump in their clock.
_SPLICED_FORMATS = frozenset({"mpegts", "mpeg"})
_MAX_STEP_IN_SPLICED = 10.0  # Seconds.


def frame_times(
    scan: PacketScan, frame_packets: np.ndarray, stream: VideoStream, format_name: str
) -> tuple[np.ndarray, float]:
    """The container's time of each frame [N], ascending, and the end of the last, in seconds."""
    tick = float(stream.time_base or 0)
    # AVI numbers its packets and nothing more: the n-th frame shown takes the n-th packet's time.
    ticks = (scan.dts if format_name == "avi" else scan.pts)[frame_packets]
    times = ticks * tick
    durations = scan.durations[frame_packets] * tick
    last_is_stated = durations[-1] > 0
    durations[durations <= 0] = 1 / float(stream.guessed_rate or DEFAULT_RATE)

    is_known = ticks != NO_TIME
    if not is_known.all() or times[0] == times[-1]:
        # Counts on from the last frame that has a time, or back from the first.
        elapsed = np.cumsum(durations) - durations
        known = np.flatnonzero(is_known)
        if len(known) and np.ptp(times[known]) > 0:
            times = elapsed + np.interp(np.arange(len(times)), known, (times - elapsed)[known])
        else:
            times = elapsed + (times[known[0]] - elapsed[known[0]] if len(known) else 0)

    if format_name in _SPLICED_FORMATS:
        steps = np.diff(times)
        is_splice = (steps <= 0) | (steps > _MAX_STEP_IN_SPLICED)
        times[1:] += np.cumsum(np.where(is_splice, durations[:-1] - steps, 0))
    times = np.sort(times)

    if not last_is_stated and len(times) > 1 and times[-1] > times[-2]:
        return times, float(2 * times[-1] - times[-2])
    return times, float(times[-1] + durations[-1])
