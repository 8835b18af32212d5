"""How a stored frame is stretched, turned and mirrored for display."""

import dataclasses

import av
import numpy as np
from av.rational import AVRational

from vidjax.data.media import limits
from vidjax.data.sampling import Box, Size


@dataclasses.dataclass(frozen=True)
class Geometry:
    """A stored frame is transposed, then flipped, then stretched to `size`."""

    size: Size
    transpose: bool
    flip_rows: bool
    flip_columns: bool

    @classmethod
    def of(cls, frame: av.VideoFrame, pixel_aspect: AVRational | None) -> "Geometry":
        a, b, c, d = 1, 0, 0, 1  # The stored (x, y) is shown at (ax + cy, bx + dy).
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
            a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        height = frame.height
        width = max(1, round(frame.width * (pixel_aspect or 1)))
        limits.check_frame_size(height, width)
        if abs(b) + abs(c) > abs(a) + abs(d):
            return cls((width, height), transpose=True, flip_rows=b < 0, flip_columns=c < 0)
        return cls((height, width), transpose=False, flip_rows=d < 0, flip_columns=a < 0)

    @property
    def rotation(self) -> int:
        """Degrees clockwise. A mirrored frame is turned by this much and then flipped left to right."""
        return (90 if self.transpose else 0) + (180 if self.flip_rows else 0)

    def stored_box(self, box: Box, stored_size: Size) -> Box:
        """The pixels of a stored frame that are displayed in `box`."""
        top, left, height, width = box
        num_rows, num_columns = stored_size[::-1] if self.transpose else stored_size
        rows = _stored_span(top, height, self.size[0], num_rows, flip=self.flip_rows)
        columns = _stored_span(left, width, self.size[1], num_columns, flip=self.flip_columns)
        if self.transpose:
            rows, columns = columns, rows
        return rows[0], columns[0], rows[1], columns[1]


def _stored_span(start: int, length: int, displayed: int, stored: int, *, flip: bool) -> tuple[int, int]:
    if flip:
        start = displayed - start - length
    first = min(round(start * stored / displayed), stored - 1)
    return first, max(1, round((start + length) * stored / displayed) - first)
