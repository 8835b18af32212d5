"""Datasets that `vidjax prepare` has written."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from vidjax.data.dataset import Dataset
from vidjax.data.examples import Example
from vidjax.data.storage import Footage, Storage
from vidjax.errors import MediaError, UserError, listing
from vidjax.storage import (
    Path,
)
from vidjax.storage.records import read_record

FORMAT = "vidjax prepared dataset"
VERSION = 4
VERSION_WITHOUT_CONFIG = 2  # Later versions add only what preparing for a config needs.
# The second exists while the dataset is being written, and the first once it is whole.
RECORD_FILE = "prepared.json"
PLAN_FILE = "preparing.json"


@dataclasses.dataclass(frozen=True, slots=True)
class Broken(Storage):
    """Stands for a file that could not be prepared, so that evaluation still counts it as skipped."""

    message: str
    source_signature: str

    def is_remote(self, path: str) -> bool:
        return False

    def footage(self, path: str, fps: float) -> Footage:
        raise MediaError(self.message)

    def audio(self, path: str, sample_rate: int, start: float, duration: float | None) -> np.ndarray:
        raise MediaError(self.message)

    def content(self, path: str) -> Iterator[bytes]:
        raise MediaError(self.message)

    def signature(self, path: str, name: str) -> str:
        return self.source_signature


def is_prepared(path: Path) -> bool:
    return path.is_dir() and ((path / RECORD_FILE).exists() or (path / PLAN_FILE).exists())


def read_prepared(folder: Path) -> Dataset:
    from vidjax.data.sources.packed import Packed

    if not (folder / RECORD_FILE).exists():
        raise UserError(
            f"{folder} is only partly prepared. Run the same `vidjax prepare` again to finish it."
        )
    record = read_record(folder / RECORD_FILE, FORMAT, VERSION)
    present = {path.name for path in folder.iterdir()}
    if absent := [shard["file"] for shard in record["shards"] if shard["file"] not in present]:
        raise UserError(f"{folder} is incomplete: {listing(absent)} is missing.")
    splits: dict[str, list[Example]] = {}
    missing = list(record["missing"])
    for shard in record["shards"]:
        file = str(folder / shard["file"])
        begin = 0
        for entry in shard["examples"]:
            if "broken" in entry and shard["split"] == "train":
                missing.append(entry["path"])
                continue
            storage: Storage
            if "broken" in entry:
                storage = Broken(**entry["broken"])
            else:
                fields = entry["packed"]
                if "source_size" in fields:
                    fields["source_size"] = tuple(fields["source_size"])
                short_side = record["settings"].get("short_side")
                storage = Packed(shard=file, begin=begin, short_side=short_side, **fields)
                begin = storage.end
            splits.setdefault(shard["split"], []).append(
                Example(
                    entry["path"],
                    tuple(entry["labels"]),
                    entry["start"],
                    entry["end"],
                    storage,
                    entry.get("group"),
                    tuple(entry.get("values", {}).items()),
                )
            )
    loses_files = record.get("loses_files", bool(record["missing"]))  # Format version 1 does not say.
    return Dataset(str(folder), splits, tuple(record["class_names"]), missing, loses_files=loses_files)
