"""Decodes chosen frames, each from the last keyframe before it."""

import itertools
from collections.abc import Iterator

import av
import numpy as np
from av.video.codeccontext import VideoCodecContext
from av.video.frame import PictureType

from vidjax.data.media import decoders, limits
from vidjax.data.media.files import Unreadable
from vidjax.data.media.frame_index import FrameIndex
from vidjax.data.media.packets import PacketReader

_STANDS_ALONE = (PictureType.I, PictureType.NONE)  # Codecs with one kind of frame do not name it.


class _Fault(Exception):
    """A packet did not give a whole frame in its turn."""

    def __init__(self, number: int):
        self.number = number


def decode_frames(index: FrameIndex, reader: PacketReader, wanted: np.ndarray) -> Iterator[av.VideoFrame]:
    """Yields the frames of the `wanted` packets, each with its packet's number as `pts`.

    A frame comes again if its run had to be repeated, and the later one counts. No frame is known to
    be whole until the iterator ends without raising.
    """
    seeker = _Seeker(index, reader, set(wanted.tolist()))
    for start, stop in _plan_runs(index, wanted):
        yield from seeker.decode(start, stop)


def count_packets(index: FrameIndex, wanted: np.ndarray) -> int:
    """How many packets `decode_frames` goes through."""
    return sum(stop - start for start, stop in _plan_runs(index, wanted))


def _plan_runs(index: FrameIndex, wanted: np.ndarray) -> list[list[int]]:
    """Ranges [start, stop) of packets that begin at a keyframe and together hold the wanted frames."""
    groups = np.searchsorted(index.keyframes, wanted, side="right") - 1
    # In an open GOP, a frame that is shown before its keyframe also needs the GOP before.
    groups -= index.ranks[wanted] < index.ranks[index.keyframes[groups]]
    starts = index.keyframes[np.maximum(groups, 0)]
    runs: list[list[int]] = []
    for start, last in sorted(zip(starts.tolist(), wanted.tolist(), strict=True)):
        if runs and start <= runs[-1][1]:
            runs[-1][1] = max(runs[-1][1], last + 1)
        else:
            runs.append([start, last + 1])
    return [[start, index.run_end(stop - 1)] for start, stop in runs]


class _Seeker:
    """Decodes runs of packets in ascending order."""

    def __init__(self, index: FrameIndex, reader: PacketReader, wanted: set[int]):
        self._index = index
        self._reader = reader
        self._wanted = wanted
        self._decoder: VideoCodecContext | None = None
        self._extradata: bytes | None = None
        # After a fault nothing is skipped, and harmless faults pass, to learn whether the damage is real.
        self._is_careful = False

    def decode(self, start: int, stop: int) -> Iterator[av.VideoFrame]:
        keyframes = self._index.keyframes
        step = 1
        while True:
            try:
                yield from self._decode_run(start, stop)
                return
            except _Fault as fault:
                self._decoder = None
                if not self._is_careful:
                    self._is_careful = True
                elif fault.number == start and start > keyframes[0]:
                    # Not every packet that a container calls a keyframe can be decoded on its own.
                    start = int(keyframes[max(0, int(np.searchsorted(keyframes, start)) - step)])
                    step *= 2
                else:
                    raise Unreadable(self._describe(fault.number)) from fault.__cause__

    def _describe(self, number: int) -> str:
        frames = np.flatnonzero(self._index.frame_packets == number)
        if not len(frames):
            return f"damaged at packet {number}"
        return f"damaged at frame {frames[0]} ({self._index.timestamps[frames[0]]:.2f} s)"

    def _reset_decoder(self, start: int) -> VideoCodecContext:
        settings = self._index.decoder
        extradata = self._index.packets.extradata_at(start)
        if self._decoder is None or extradata is not self._extradata:
            strict = not (self._is_careful and settings.codec in decoders.MARKS_DAMAGE)
            self._decoder = settings.new_decoder(extradata, strict=strict)
            self._extradata = extradata
        else:
            self._decoder.flush_buffers()
        return self._decoder

    def _decode_run(self, start: int, stop: int) -> Iterator[av.VideoFrame]:
        index = self._index
        wanted = self._wanted
        decoder = self._reset_decoder(start)
        ranks = dict(enumerate(index.ranks[start:stop].tolist(), start))
        is_first_run = start == index.keyframes[0]
        # Frames shown before the keyframe lack references here, so their faults mean nothing.
        needed = {n for n, rank in ranks.items() if rank >= ranks[start] or (is_first_run and n in wanted)}
        may_skip = index.may_skip and not self._is_careful
        missing = needed & wanted
        if self._is_careful:
            in_run = (index.frame_packets >= start) & (index.frame_packets < stop)
            missing |= needed.intersection(index.frame_packets[in_run].tolist())
        has_started = is_first_run
        last_rank = -1

        for number, packet in enumerate(itertools.chain(self._reader.read(start, stop), [None]), start):
            if may_skip:
                decoder.skip_frame = "DEFAULT" if number in wanted or number == start else "NONREF"
            try:
                frames = decoder.decode(packet)
            except av.FFmpegError as error:
                limits.check_frame_size(decoder.height, decoder.width)
                if number in needed or packet is None:
                    raise _Fault(min(number, stop - 1)) from error
                continue
            for frame in frames:
                shown = frame.pts
                if shown is None or shown not in needed:
                    continue
                if not has_started and (shown != start or frame.pict_type not in _STANDS_ALONE):
                    raise _Fault(start)
                has_started = True
                if frame.is_corrupt:
                    raise _Fault(shown)
                missing.discard(shown)
                if shown in wanted and ranks[shown] != last_rank:
                    if ranks[shown] < last_rank:
                        raise _Fault(shown)
                    last_rank = ranks[shown]
                    yield frame
        if missing:
            raise _Fault(min(missing) if has_started else start)
