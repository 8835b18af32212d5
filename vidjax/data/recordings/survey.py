"""Finds the identities and fingerprints of many examples: from the cache, or else in parallel."""

import functools
import logging
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from vidjax.console import progress_bar
from vidjax.data.examples import Example
from vidjax.data.kinds import SUFFIXES, suffix_of
from vidjax.data.recordings import fingerprints
from vidjax.data.recordings.cache import Entry, read_entries, write_entries
from vidjax.data.recordings.identity import digest_of, make_identity, unknown_identity
from vidjax.data.storage import FrameFolder, Storage
from vidjax.data.workers import Workers
from vidjax.errors import MediaError, naming
from vidjax.storage import Status, as_path, is_url, status_of, statuses_of

logger = logging.getLogger(__name__)

_NUM_SAMPLED_FRAMES = 5
_MANY = 1000  # So many take long enough to be announced, to start processes for, and to be saved midway.
_PARALLEL_REQUESTS = 32


class _Recording(NamedTuple):
    """Not an `Example`, which a worker would first download whole."""

    path: str
    storage: Storage


def identities_of(examples: Sequence[Example]) -> list[str]:
    """Of each example's whole recording. It survives renaming, moving, retagging and remuxing."""
    known = [example.storage.stored_identity(example.path) for example in examples]
    pending = [example for example, identity in zip(examples, known, strict=True) if identity is None]
    found = iter(_survey("identity", _identity, pending))
    return [
        identity or (next(found) or b"").decode() or unknown_identity(example.path)
        for example, identity in zip(examples, known, strict=True)
    ]


def fingerprints_of(examples: Sequence[Example], *, by_sound: bool) -> list[bytes | None]:
    """None where there is none to be had, as for a broken file or a point cloud."""
    purpose = "audio fingerprint" if by_sound else "fingerprint"
    return _survey(purpose, functools.partial(_fingerprint, by_sound=by_sound), examples)


def _survey(
    purpose: str, compute: Callable[[_Recording], bytes], examples: Sequence[Example]
) -> list[bytes | None]:
    """`compute` for each example, or None where it is missing or broken. Segments of a file share one."""
    here = os.getcwd()  # noqa: PTH109
    keys: list[str] = []
    recordings: dict[str, _Recording] = {}
    files: dict[str, str] = {}  # Of the keys that can be cached: the file whose state they depend on.
    for number, example in enumerate(examples):
        if place := example.storage.place(example.path):
            file, part = place
            absolute = file if file.startswith("/") or is_url(file) else f"{here}/{file}"
            key = f"{purpose}:{absolute}#{part}"
            files[key] = file
        else:
            key = str(number)
        keys.append(key)
        recordings[key] = _Recording(example.path, example.storage)

    statuses = statuses_of(list(files.values()))
    cached = read_entries([key for key, file in files.items() if file in statuses])
    statuses |= statuses_of([entry.witness for entry in cached.values() if entry.witness])
    values = {
        key: entry.value
        for key, entry in cached.items()
        if entry.stamp == _stamp(statuses[files[key]], statuses.get(entry.witness))
    }
    pending = [
        key for key in recordings if key not in values and (key not in files or files[key] in statuses)
    ]
    if len(pending) >= _MANY:
        logger.info(f"Finding the {purpose} of {len(pending):,} recordings. Later commands reuse the result.")

    fresh: dict[str, Entry] = {}
    workers = _workers_for([recordings[key] for key in pending])
    with progress_bar() as progress:
        bar = progress.add_task(purpose, total=len(pending), status="", visible=len(pending) >= _MANY)
        results = workers.map(functools.partial(_witnessed, compute), [recordings[key] for key in pending])
        for key, result in zip(pending, results, strict=True):
            progress.advance(bar)
            if isinstance(result, MediaError):
                continue
            values[key], witness, witness_status = result
            if key in files:
                fresh[key] = Entry(_stamp(statuses[files[key]], witness_status), witness, values[key])
            if len(fresh) == _MANY:
                write_entries(fresh)
                fresh = {}
    workers.close()
    if fresh:
        write_entries(fresh)
    return [values.get(key) or None for key in keys]


def _workers_for(recordings: list[_Recording]) -> Workers:
    if recordings and recordings[0].storage.is_remote(recordings[0].path):
        return Workers(_PARALLEL_REQUESTS // 2, processes=False)
    return Workers(processes=None if len(recordings) >= _MANY else False)


def _stamp(file: Status, witness: Status | None) -> str:
    return f"{file.size}:{file.version}" + (f":{witness.size}:{witness.version}" if witness else "")


def _witnessed(
    compute: Callable[[_Recording], bytes], recording: _Recording
) -> tuple[bytes, str, Status | None]:
    """A folder's own state misses frames that are overwritten in place, so its middle frame is watched."""
    if not _is_frame_folder(recording):
        return compute(recording), "", None
    frames = FrameFolder().files(recording.path)
    witness = frames[len(frames) // 2]
    with naming(recording.path):
        status = status_of(witness)
    return compute(recording), str(witness), status


def _is_frame_folder(recording: _Recording) -> bool:
    return _is_file_or_folder(recording) and as_path(recording.path).is_dir()


def _is_file_or_folder(recording: _Recording) -> bool:
    return recording.storage.place(recording.path) == (recording.path, "")


def _identity(recording: _Recording) -> bytes:
    from vidjax.data.recordings.media_digests import image_digest, media_identity

    path, storage = recording
    with naming(path):
        if not _is_file_or_folder(recording) or storage.kind(path) == "points":
            return make_identity(digest_of(storage.content(path))).encode()
        if _is_frame_folder(recording):
            frames = FrameFolder().files(path)
            last = len(frames) - 1
            sampled = {step * last // (_NUM_SAMPLED_FRAMES - 1) for step in range(_NUM_SAMPLED_FRAMES)}
            digests = [image_digest(frames[number].read_bytes()) for number in sorted(sampled)]
            return make_identity(digest_of([repr((len(frames), digests)).encode()])).encode()
        if suffix_of(path) in SUFFIXES["image"]:
            data = as_path(path).read_bytes()
            if not data:
                raise MediaError(f"{path}: the file is empty")
            return make_identity(image_digest(data) or digest_of([data])).encode()
    return media_identity(path).encode()


def _fingerprint(recording: _Recording, *, by_sound: bool) -> bytes:
    path, storage = recording
    if storage.kind(path) == "points":
        return b""
    whole = Example(path, storage=FrameFolder() if isinstance(storage, FrameFolder) else storage)
    if by_sound or storage.kind(path) == "audio":
        return fingerprints.of_audio(whole)
    return fingerprints.of_images(whole)
