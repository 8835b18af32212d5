"""What is known about a video's frames, in memory and as an entry of the disk cache."""

import dataclasses
from typing import Any

import numpy as np

from vidjax.data.media import decoders
from vidjax.data.media.disk_cache import Entry
from vidjax.data.media.geometry import Geometry
from vidjax.data.media.packets import PacketTable

NO_FRAME = np.iinfo(np.int32).max  # The rank of a packet that yields no frame.

_FRAME_ARRAYS = ("timestamps", "frame_packets", "ranks", "keyframes")
_PACKET_ARRAYS = ("positions", "sizes", "seek_times")
_PLAIN_FIELDS = ("start_time", "duration", "may_skip", "open_options")


@dataclasses.dataclass(frozen=True)
class FrameIndex:
    """All that is needed to decode any of a video's N frames from its P packets.

    Attributes:
        timestamps: [N] seconds from the first shown frame.
        start_time: The container's time of that frame, in seconds.
        duration: Seconds to the end of the last frame.
        frame_packets: [N] the packet that yields each frame.
        ranks: [P] each packet's place in display order, counting frames that are not shown.
        keyframes: The packets at which decoding may start, ascending.
        may_skip: Whether the decoder may leave out frames that nothing refers to.
        open_options: What the demuxer was opened with.
    """

    timestamps: np.ndarray
    start_time: float
    duration: float
    geometry: Geometry
    frame_packets: np.ndarray
    ranks: np.ndarray
    keyframes: np.ndarray
    may_skip: bool
    packets: PacketTable
    decoder: decoders.DecoderSettings
    open_options: dict[str, str]

    def num_bytes(self) -> int:
        values = [*vars(self).values(), *vars(self.packets).values()]
        arrays = sum(value.nbytes for value in values if isinstance(value, np.ndarray))
        headers = sum(len(header or b"") for header in self.packets.extradata.values())
        return arrays + headers + 3000  # The Python objects around them.

    def run_end(self, number: int) -> int:
        """One past the last packet of a frame: a second field may follow in a packet of its own."""
        return number + 1 + int((self.ranks[number + 1 : number + 2] == NO_FRAME).sum())

    def to_entry(self) -> Entry:
        arrays = {name: getattr(self, name) for name in _FRAME_ARRAYS}
        arrays |= {name: getattr(self.packets, name) for name in _PACKET_ARRAYS}
        headers = self.packets.extradata.items()
        fields = {name: getattr(self, name) for name in _PLAIN_FIELDS} | {
            "geometry": dataclasses.asdict(self.geometry),
            "decoder": dataclasses.asdict(self.decoder),
            "stream_index": self.packets.stream_index,
            "is_verbatim": self.packets.is_verbatim,
            "extradata": [(first, header.hex() if header else None) for first, header in headers],
        }
        return Entry(fields, arrays)

    @classmethod
    def from_entry(cls, entry: Entry) -> "FrameIndex":
        fields, arrays = entry
        packets = PacketTable(
            stream_index=fields["stream_index"],
            is_verbatim=fields["is_verbatim"],
            extradata={first: bytes.fromhex(text) if text else None for first, text in fields["extradata"]},
            **{name: arrays[name] for name in _PACKET_ARRAYS},
        )
        values: dict[str, Any] = {name: fields[name] for name in _PLAIN_FIELDS}
        values |= {name: arrays[name] for name in _FRAME_ARRAYS}
        geometry = Geometry(**fields["geometry"] | {"size": tuple(fields["geometry"]["size"])})
        decoder = decoders.DecoderSettings(**fields["decoder"])
        return cls(geometry=geometry, packets=packets, decoder=decoder, **values)
