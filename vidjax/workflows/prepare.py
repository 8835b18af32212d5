"""Writes a dataset as shards of video that is quick to read at random."""

import dataclasses
import json
import math
from collections.abc import Sequence
from typing import IO, Any, NamedTuple

from vidjax.console import progress_bar
from vidjax.data.dataset import Dataset
from vidjax.data.examples import Example
from vidjax.data.inputs.clips import VideoClips
from vidjax.data.names import UNSPLIT, digest
from vidjax.data.sources import packed
from vidjax.data.sources.prepared import FORMAT, PLAN_FILE, RECORD_FILE, VERSION, VERSION_WITHOUT_CONFIG
from vidjax.data.splits import version_1
from vidjax.data.workers import Workers
from vidjax.errors import MediaError, UserError
from vidjax.storage import Path, as_path, exclusively, staged, write_whole
from vidjax.storage.records import read_record, write_record

# The shards must not depend on the number of workers, so that another machine can finish the job.
_MIN_SHARDS = 128
_MAX_EXAMPLES_IN_SHARD = 256
_FIELDS_THAT_DECIDE_WHAT_IS_READ = (
    *("crop_size", "view_size", "resize_ratio", "scale_jitter", "crop_area"),
    *("needed_fps", "stride"),
)


@dataclasses.dataclass(frozen=True)
class Settings:
    """`quality` is as x264's CRF, where lower is better. `fps` is for frames that have no timestamps.

    With `clips`, only the size and the frames that they read are kept, whatever `short_side` and `fps` are.
    """

    short_side: int = 256
    quality: int = 20
    fps: float = 25.0
    clips: VideoClips | None = None

    def __post_init__(self) -> None:
        if self.short_side < 2 or not 1 <= self.quality <= 51 or not self.fps > 0:
            raise UserError("--short-side must be at least 2, --quality from 1 to 51, and --fps positive.")

    def to_json(self) -> dict[str, Any]:
        if self.clips is None:
            return {"short_side": self.short_side, "quality": self.quality, "fps": self.fps}
        clips = {name: getattr(self.clips, name) for name in _FIELDS_THAT_DECIDE_WHAT_IS_READ}
        return {
            "quality": self.quality,
            "fps": self.clips.untimed_fps,
            "clips": json.loads(json.dumps(clips)),
        }

    def pack(self, example: Example, shard: IO[bytes]) -> dict[str, Any]:
        clips = self.clips
        needs = packed.ClipNeeds(clips.needed_size, clips.needed_fps, clips.stride) if clips else None
        fps = clips.untimed_fps if clips else self.fps
        return packed.pack(
            example, shard, short_side=self.short_side, quality=self.quality, fps=fps, needs=needs
        )


class _Shard(NamedTuple):
    path: str
    split: str
    examples: Sequence[Example]
    identities: Sequence[str]
    settings: Settings


def prepare(dataset: Dataset, folder: Path, settings: Settings, workers: Workers) -> list[str]:
    """Writes what `folder` still lacks, and returns a message for each file that could not be read."""
    everything = dataset.for_evaluation(UNSPLIT)
    if settings.clips:
        settings.clips.check_examples(everything)
    reductions = (example.storage.reduction for example in everything)
    is_for_config = settings.clips or any(kept and kept.source_size for kept in reductions)
    version = VERSION if is_for_config else VERSION_WITHOUT_CONFIG
    keys = iter(dataset.content_keys(everything))
    # Sorted, so that renaming files changes nothing.
    contents = {
        split: sorted(f"{next(keys)}{example.group or ''}" for example in examples)
        for split, examples in dataset.splits.items()
    }
    plan = {"settings": settings.to_json(), "contents": digest(json.dumps([dataset.class_names, contents]))}
    _check_folder(folder, plan, dataset)
    with exclusively(folder, f"Another process is preparing {folder}."):
        if not (folder / RECORD_FILE).exists():
            write_record(folder / PLAN_FILE, FORMAT, version, plan)
            shards = _write_shards(_lay_out(dataset, folder, settings), workers)
            fields = {
                "class_names": dataset.class_names,
                "missing": list(dataset.missing),
                "loses_files": dataset.loses_files,
                "shards": shards,
            }
            write_record(folder / RECORD_FILE, FORMAT, version, plan | fields, indent=None)
        shards = read_record(folder / RECORD_FILE, FORMAT, VERSION)["shards"]
        for name in (*(f"{shard['file']}.json" for shard in shards), PLAN_FILE):
            (folder / name).unlink(missing_ok=True)
    return [
        entry["broken"]["message"] for shard in shards for entry in shard["examples"] if "broken" in entry
    ]


def _check_folder(folder: Path, plan: dict[str, Any], dataset: Dataset) -> None:
    if earlier := next((file for name in (RECORD_FILE, PLAN_FILE) if (file := folder / name).exists()), None):
        record = read_record(earlier, FORMAT, VERSION)
        if record["version"] == 1:
            plan = plan | {"contents": version_1.describe_prepared(dataset.class_names, dataset.splits)}
        if any(record[key] != value for key, value in plan.items()):
            raise UserError(
                f"{folder} holds other data, or the same with other settings. Choose a new folder; nothing "
                "was changed."
            )
    elif folder.exists() and (not folder.is_dir() or any(path.name[0] != "." for path in folder.iterdir())):
        raise UserError(
            f"{folder} already exists and is not a prepared dataset. Choose a new folder; nothing was "
            "changed."
        )


def _lay_out(dataset: Dataset, folder: Path, settings: Settings) -> list[_Shard]:
    shards = []
    for number, (split, examples) in enumerate(dataset.splits.items()):
        size = min(math.ceil(len(examples) / _MIN_SHARDS), _MAX_EXAMPLES_IN_SHARD)
        name = split if split.isidentifier() else f"split{number}"
        for index, start in enumerate(range(0, len(examples), size)):
            members = examples[start : start + size]
            path = str(folder / f"{name}-{index:05}.shard")
            shards.append(_Shard(path, split, members, dataset.identities(members), settings))
    return shards


def _write_shards(shards: Sequence[_Shard], workers: Workers) -> list[dict[str, Any]]:
    listings = []
    with progress_bar() as progress:
        bar = progress.add_task("prepare", total=sum(len(shard.examples) for shard in shards), status="")
        for listing in workers.map(_write_shard, shards):
            if isinstance(listing, MediaError):
                raise listing
            listings.append(listing)
            progress.advance(bar, len(listing["examples"]))
    return listings


def _write_shard(shard: _Shard) -> dict[str, Any]:
    """A shard counts as written once the listing beside it exists."""
    path = as_path(shard.path)
    listing_file = as_path(f"{shard.path}.json")
    pairs = list(zip(shard.examples, shard.identities, strict=True))
    contents = digest(repr([(identity, item.path, item.start, item.end) for item, identity in pairs]))
    if listing_file.exists() and path.exists():
        listing = json.loads(listing_file.read_bytes())
        if listing.get("contents") == contents:  # Renamed files fall into other shards.
            return listing
    listing_file.unlink(missing_ok=True)
    entries = []
    with staged(path) as partial, partial.open("wb") as file:
        for (example, identity), signature in zip(pairs, version_1.signatures(shard.examples), strict=True):
            entry: dict[str, Any] = {
                "path": example.path,
                "labels": example.labels,
                "start": example.start,
                "end": example.end,
                "group": example.group,
            }
            if example.values:
                entry["values"] = dict(example.values)
            try:
                entry["packed"] = shard.settings.pack(example, file)
                entry["packed"] |= {"source_signature": signature, "source_identity": identity}
            except MediaError as error:
                entry["broken"] = {"message": str(error), "source_signature": signature}
            entries.append(entry)
    listing = {"file": path.name, "split": shard.split, "contents": contents, "examples": entries}
    write_whole(listing_file, json.dumps(listing))
    return listing
