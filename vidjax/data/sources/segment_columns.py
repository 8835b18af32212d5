"""The columns that cut a segment from a recording, in seconds, milliseconds or frames."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from vidjax.data.sources.cells import EMPTY, check_span, parse_frame, parse_seconds
from vidjax.data.sources.frame_segments import FrameRange
from vidjax.data.sources.location import TimeUnit
from vidjax.data.sources.tables import Record, Table
from vidjax.errors import UserError

# A name is one role word among qualifiers and units, as in `clip_start_ms`. Underscores do not count.
_ROLES = {
    "start": "start|starting|begin|beginning|onset|from|tmin|inpoint|first(?=frame)",
    "end": "end|ending|stop|finish|to|until|tmax|outpoint|last(?=frame)",
    "duration": "duration|dur|length|len(?!s$)|(?:num|n|numberof)(?=frames)|(?<=frame)count",
    "offset": "offset",  # The end beside an onset, and the start beside a duration.
}
_QUALIFIER = "clip|segment|seg|action|activity|event|gesture|annotation|label|trim|video|audio"
_UNITS: dict[TimeUnit, str] = {
    "frames": "frames?",
    "milliseconds": "ms|msecs?|millis|millisecs?|milliseconds?",
    "minutes": "mins?|minutes?",
    "seconds": "secs?|seconds?|s$",
}
_UNITS_PER_SECOND = {"seconds": 1, "milliseconds": 1000, "minutes": 1 / 60}
_FRAME_NUMBER = "(?<=frame)(?:index|idx|number|num|no|id)"  # `start_index` could count anything.
_BEFORE = rf"(?:{_QUALIFIER}|timestamp|time|ts|t|frames?|sec|seconds|ms)*"
_AFTER = rf"(?:{'|'.join(_UNITS.values())}|timestamp|time|ts|t|offset|in|h*mmss|{_FRAME_NUMBER})*"
_NAMES = {role: re.compile(rf"({_BEFORE})(?:{words})({_AFTER})") for role, words in _ROLES.items()}

_TIME_WORD = re.compile(
    r"(start|begin|onset|offset|stop|finish|time)\w*|\w*(start|time)|ends?|from|to|until|in|out|t\d?|ts"
    r"|segments?|span|interval|range|frame|secs?|seconds?|ms"
)
# A whole file's length, rate or size, or a running number.
_NOT_A_POSITION = re.compile(r"dur|len|total|count|rate|fps|per_|width|height|size|segment_?(id|index|n)")
_TIME_VALUE = re.compile(r"(?!\d{4}[-/.]\d\d?[-/.]\d|\d\d?[/.]\d\d?[/.]\d{4}|\d{10})[\[(' ]*[.\d].*")
_CLOCK_VALUE = re.compile(r"\d+:\d\d\b.*")

_ADVICE = (
    "Name the columns with --data-start-column and --data-end-column (and --data-time-unit), or leave "
    "them out with --data-ignore-columns."
)


class TimeColumn(NamedTuple):
    name: str
    unit: TimeUnit | None  # None where the name gives none.


@dataclasses.dataclass(frozen=True)
class SegmentColumns:
    start: TimeColumn | None = None
    end: TimeColumn | None = None
    duration: TimeColumn | None = None

    @property
    def names(self) -> list[str]:
        return [column.name for column in (self.start, self.end, self.duration) if column]

    @property
    def counts_frames(self) -> bool:
        return any(column and column.unit == "frames" for column in (self.start, self.end))

    def seconds(self, where: str, cells: dict[str, Any]) -> tuple[float | None, float | None]:
        start, end, duration = (
            parse_seconds(where, column.name, cells[column.name], _UNITS_PER_SECOND[column.unit or "seconds"])
            if column
            else None
            for column in (self.start, self.end, self.duration)
        )
        self._check_filled(where, cells)
        if start is not None and duration is not None:
            end = start + duration
        check_span(where, start, end)
        return start, end

    def frames(self, where: str, cells: dict[str, Any]) -> FrameRange | None:
        """Frames count from 0, and the end frame belongs to the segment. None for a whole file."""
        first, last, count = (
            parse_frame(where, column.name, cells[column.name]) if column else None
            for column in (self.start, self.end, self.duration)
        )
        self._check_filled(where, cells)
        if first is not None and count is not None:
            last = first + count - 1
        if last is None:
            return None if first is None else FrameRange(first, None)
        first = first or 0
        if last < first:
            raise UserError(f"{where}: the segment ends at frame {last}, before its start at frame {first}.")
        return FrameRange(first, last + 1)

    def _check_filled(self, where: str, cells: dict[str, Any]) -> None:
        """Two empty cells mean the whole file, and a blank end the rest of it. Any other gap is a mistake."""
        if self.start and self.end:
            start = cells[self.start.name]
            end = cells[self.end.name]
            if start in EMPTY and end not in EMPTY:
                raise UserError(f"{where}: the segment has an end but no start. Write 0 for the beginning.")
            if start not in EMPTY and end and end in EMPTY:
                raise UserError(
                    f"{where}: {self.end.name} is {end!r}. Leave it blank for the rest of the file."
                )


def is_segment_column(column: str) -> bool:
    return _role_of(column) is not None


def find_segment_columns(
    table: Table,
    sample: Sequence[Record],
    free: Sequence[str],
    given: Mapping[str, str],
    time_unit: TimeUnit | None,
) -> SegmentColumns:
    """Chooses among the `free` columns, for each role that the user has not `given` a column."""
    candidates = {role: [column for column in free if _role_of(column) == role] for role in _ROLES}
    for role in ("start", "end", "duration"):
        if role in given:
            candidates[role] = [given[role]]
    if "duration" in given:
        candidates["end"] = []
    else:  # `video_length` is the whole file's.
        candidates["duration"] = [name for name in candidates["duration"] if not name.startswith("video")]
    if not candidates["end"] and any("onset" in name for name in candidates["start"]):
        candidates["end"] = candidates["offset"]
    elif not candidates["start"] and candidates["duration"]:
        candidates["start"] = candidates["offset"]

    start = _best(table, candidates["start"], time_unit)
    end = _best(table, candidates["end"], time_unit)
    duration = _best(table, candidates["duration"], time_unit) if start and not end else None
    if start and duration and duration.unit is None and start.unit == "frames" and "len" in duration.name:
        duration = TimeColumn(duration.name, "frames")
    if start and (other := end or duration):
        _check_units(table, start, other)
        return SegmentColumns(start, end, duration)

    if "duration" in given:
        raise UserError(f"{table.path}: a duration needs a start. Name it with --data-start-column.")
    found = SegmentColumns(start, end)
    for column in free:
        if column not in found.names and _looks_like_time(table.headings[column], column, sample):
            raise UserError(
                f"{table.path}: the column {table.headings[column]!r} looks like a time, but it is not clear "
                f"which part of the file it marks. {_ADVICE}"
            )
    if time_unit and not found.names:
        raise UserError(f"{table.path} has no start or end column for --data-time-unit. {_ADVICE}")
    return found


def _role_of(column: str) -> str | None:
    letters = column.replace("_", "")
    return next((role for role, pattern in _NAMES.items() if pattern.fullmatch(letters)), None)


def _unit_of(column: str) -> TimeUnit | None:
    if role := _role_of(column):
        match = _NAMES[role].fullmatch(column.replace("_", ""))
        assert match is not None
        around = f"{match[1]} {match[2]}".replace("mmss", "")
        return next((unit for unit, words in _UNITS.items() if re.search(words, around)), None)
    parts = column.split("_")
    return next((unit for unit, words in _UNITS.items() if any(re.fullmatch(words, p) for p in parts)), None)


def _best(table: Table, names: Sequence[str], time_unit: TimeUnit | None) -> TimeColumn | None:
    """Times win over frames, which may count at another rate, and `start` wins over `action_start`."""

    def rank(name: str) -> tuple[bool, bool]:
        return _unit_of(name) == "frames", bool(re.search(_QUALIFIER, name))

    if not names:
        return None
    best, *others = sorted(names, key=rank)
    if others and rank(others[0]) == rank(best):
        raise UserError(
            f"{table.path}: either {table.headings[best]!r} or {table.headings[others[0]]!r} could mark the "
            f"segments. {_ADVICE}"
        )
    return TimeColumn(best, _unit_of(best) or time_unit)


def _check_units(table: Table, start: TimeColumn, other: TimeColumn) -> None:
    units = {start.unit, other.unit}
    is_unclear = None in units and not units <= {None, "seconds"}
    if is_unclear or ("frames" in units and len(units) > 1):
        raise UserError(
            f"{table.path}: {table.headings[start.name]!r} and {table.headings[other.name]!r} do not seem to "
            f"have the same unit. {_ADVICE}"
        )


def _looks_like_time(heading: str, column: str, sample: Sequence[Record]) -> bool:
    """By its name and its values together, so that a date or `time_of_day` is let through."""
    if _NOT_A_POSITION.search(column):
        return False
    values = [str(cells[column]) for _, cells in sample if cells[column]]
    words = re.findall(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*", heading)
    if any(_TIME_WORD.fullmatch(word.lower()) for word in words):
        return any(_TIME_VALUE.fullmatch(value) or value.startswith("[{") for value in values)
    return bool(values) and all(map(_CLOCK_VALUE.fullmatch, values))
