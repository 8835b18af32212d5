"""DMVR records, as Scenic reads them: a `SequenceExample` for each clip, with one JPEG for each frame."""

import dataclasses
import fnmatch
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from vidjax.data.dataset import Dataset
from vidjax.data.examples import Example
from vidjax.data.names import UNSPLIT, split_in, without_split
from vidjax.data.sources.location import Data
from vidjax.data.sources.rows import Row, assemble, class_table
from vidjax.data.sources.tfrecords import Record, index_records, is_tfrecord, protos
from vidjax.data.sources.walking import names_in
from vidjax.data.storage import Footage
from vidjax.errors import MediaError, UserError
from vidjax.storage import (
    Path,
)

_SHARD = re.compile(r"(.*)-\d{5,}-of-(\d{5,})(.*)")
_FRAMES = "image/encoded"
_SOUND = "WAVEFORM/feature/floats"
_INDEX = "clip/label/index"
_TEXT = "clip/label/text"
_SAMPLE_RATE = 48_000  # What DMVR's writer resamples to. It does not record that.


@dataclasses.dataclass(frozen=True, slots=True)
class DmvrRecord(Record):
    def footage(self, path: str, fps: float) -> Footage:
        from vidjax.data.media.frames import Frames

        frames = self._sequence(path).feature_lists.feature_list[_FRAMES].feature
        return Frames(path, len(frames), lambda index: b"".join(frames[index].bytes_list.value), fps)

    def audio(self, path: str, sample_rate: int, start: float, duration: float | None) -> np.ndarray:
        from vidjax.data.media.frames import cut_sound

        sequence = self._sequence(path)
        pieces = [piece.float_list.value for piece in sequence.feature_lists.feature_list[_SOUND].feature]
        if not pieces:
            raise MediaError(f"{path}: no audio track")
        rate = sequence.context.feature["WAVEFORM/feature/sample_rate"]
        stored_rate = next(iter([*rate.float_list.value, *rate.int64_list.value]), _SAMPLE_RATE)
        return cut_sound(np.concatenate(pieces), round(stored_rate), sample_rate, start, duration)

    def _sequence(self, path: str) -> Any:
        return protos().SequenceExample.FromString(self.data(path))


def find_records(path: Path) -> list[Path]:
    """The files of `name@N`, a wildcard pattern, a file or a folder. Training's bring the other splits'."""
    if path.is_dir():
        names = [name for name in names_in(path) if re.search(r"\.tfrec|-of-\d{5}", name)]
        if not names or not is_tfrecord(path / names[0]):
            return []
        _check_shards(path, names)
        return [path / name for name in names]
    sharded = re.fullmatch(r"(.*)@(\d+)(\..*)?", path.name)
    if not (
        is_tfrecord(path)
        if path.exists()
        else path.parent.is_dir() and (sharded or re.search(r"[*?]", path.name))
    ):
        return []
    pattern = f"{sharded[1]}-*-of-{int(sharded[2]):05}{sharded[3] or ''}" if sharded else path.name
    beside = names_in(path.parent)
    names = [path.name] if path.exists() else fnmatch.filter(beside, pattern)
    if not names:
        raise UserError(f"No file in {path.parent} matches {pattern}.")
    families = {without_split(_SHARD.sub(r"\1\3", name)) for name in names if split_in(name) == "train"}
    others = [
        name
        for name in beside
        if split_in(name) in ("val", "test") and without_split(_SHARD.sub(r"\1\3", name)) in families
    ]
    names = list(dict.fromkeys(names + others))
    if not path.exists():  # One shard may be asked for by its name.
        _check_shards(path.parent, names)
    return [path.parent / name for name in names]


def _check_shards(folder: Path, names: Sequence[str]) -> None:
    counts = Counter(match.groups() for name in names if (match := _SHARD.fullmatch(name)))
    for (prefix, total, suffix), count in counts.items():
        if count != int(total):
            raise UserError(f"{folder / prefix}@{int(total)}{suffix} has only {count} of its shards.")


def read_records(files: Sequence[Path], data: Data) -> Dataset:
    """Labels are read as text where there is any: DMVR's writer numbers classes anew on each run."""
    if data.label_column not in (None, _INDEX, _TEXT):
        raise UserError(f"For DMVR records, --data-label-column is {_INDEX} or {_TEXT}.")

    def rows() -> Iterator[Row]:
        for file, index in zip(files, index_records(files, "dmvr", _labels), strict=True):
            for number, (offset, length, labels) in enumerate(index):
                path = f"{file}#{number}"
                if labels is None:
                    raise UserError(f"{path} is not a SequenceExample.")
                chosen = labels[data.label_column] if data.label_column else labels[_TEXT] or labels[_INDEX]
                yield Row(
                    path,
                    split_in(file.name) or UNSPLIT,
                    Example(path, tuple(chosen), storage=DmvrRecord(str(file), offset, length)),
                )

    return assemble(data.location, rows(), class_table(data), data.label_offset)


def _labels(read: Callable[[int], bytes], length: int) -> dict[str, list[str]] | None:
    """Writers put the context, field 1, before the frames. Reading it alone spares reading the dataset."""
    start = read(min(length, 11))
    if start[:1] == b"\x0a":
        end = next((index for index in range(1, len(start)) if start[index] < 0x80), 0)
        length = min(
            length, 1 + end + sum((byte & 0x7F) << 7 * place for place, byte in enumerate(start[1 : end + 1]))
        )
    try:
        context = protos().SequenceExample.FromString(read(length)).context.feature
    except DecodeError:
        return None
    return {
        _INDEX: list(map(str, context[_INDEX].int64_list.value)),
        _TEXT: [text.decode(errors="replace") for text in context[_TEXT].bytes_list.value],
    }
