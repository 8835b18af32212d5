"""Checkpoints in a bucket that Orbax cannot write: it writes them here, and a thread uploads them."""

import contextlib
import pathlib
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator

from vidjax.storage import BucketPath, Path, absolute, download_folder, remove_folder, upload_folder

# A bucket cannot rename a folder into place, so a checkpoint counts once this file is in it. Orbax marks
# those that it writes to gs:// with the same name.
MARKER = "commit_success.txt"


def needs_uploading(folder: Path) -> bool:
    return isinstance(folder, BucketPath) and folder.protocol != "gs"


def finished_steps(folder: Path) -> list[int]:
    """The steps with a whole checkpoint, oldest first."""
    numbered = [path for path in folder.iterdir() if path.name.isdecimal()] if folder.exists() else []
    if isinstance(folder, BucketPath):
        numbered = [path for path in numbered if (path / MARKER).exists()]
    return sorted(int(path.name) for path in numbered)


@contextlib.contextmanager
def readable_by_orbax(folder: Path) -> Iterator[str]:
    """Where Orbax can read this folder: its own absolute path or gs:// URL, or else a temporary copy."""
    if not (isinstance(folder, BucketPath) and needs_uploading(folder)):
        yield str(absolute(folder))
        return
    with tempfile.TemporaryDirectory(prefix="vidjax-") as copy:
        download_folder(folder, pathlib.Path(copy))
        yield copy


def upload_checkpoint(
    local: pathlib.Path, target: BucketPath, steps_to_keep: Callable[[list[int]], Collection[int]]
) -> None:
    """Moves a checkpoint into the bucket, and only then deletes those that are no longer needed there."""
    discard(target)  # An earlier attempt may have been cut short.
    (local / MARKER).unlink(missing_ok=True)
    upload_folder(local, target)
    (target / MARKER).write_bytes(b"")
    shutil.rmtree(local)
    kept = steps_to_keep(finished_steps(target.parent))
    for other in target.parent.iterdir():
        if other.name.isdecimal() and int(other.name) not in kept:
            discard(other)


def discard(checkpoint: BucketPath, *, keep_as: BucketPath | None = None) -> None:
    """The marker goes first, so that what a crash leaves is never taken for a checkpoint."""
    (checkpoint / MARKER).unlink(missing_ok=True)
    remove_folder(checkpoint, keep_as=keep_as)
