"""The guarded, atomic write of a command's output. It replaces only that command's own, unchanged file.

Beside each output, a hidden folder keeps a receipt of the same name, with the command and a digest.
"""

import contextlib
import hashlib
import json
import pathlib
from collections.abc import Iterable, Iterator

from vidjax.errors import UserError
from vidjax.storage.buckets import BucketPath
from vidjax.storage.paths import Path, PathLike, absolute, as_path, open_for_reading
from vidjax.storage.writing import staged, write_whole

RECEIPTS = ".vidjax-outputs"


def check_output(path: Path, *, command: str, inputs: Iterable[PathLike | None] = ()) -> None:
    """Raises unless `path` may be written. `inputs` are paths that the command reads."""
    _check_folder(path)
    if not path.exists():
        return
    advice = "Choose another --output, or remove it; nothing was overwritten."
    if path.is_dir():
        raise UserError(f"{path} is a folder. {advice}")
    if any(_is_same_file(path, given) for given in inputs if given is not None):
        raise UserError(f"{path} is an input of this command. {advice}")
    writer, digests = _read_receipt(path)
    if writer != command:
        raise UserError(f"{path} already exists, and is not known to be from `vidjax {command}`. {advice}")
    if _digest(path) not in digests:
        raise UserError(f"{path} has been changed since `vidjax {command}` wrote it. {advice}")


@contextlib.contextmanager
def writing_output(
    path: Path, *, command: str, inputs: Iterable[PathLike | None] = ()
) -> Iterator[pathlib.Path]:
    """A local file with the same suffix, which becomes `path` if the block succeeds."""
    with staged(path) as partial:
        yield partial
        check_output(path, command=command, inputs=inputs)  # Only now, since the work may have taken hours.
        # The receipt comes first and covers both versions, so that a crash leaves either one replaceable.
        digests = [_digest(partial), *([_digest(path)] if path.exists() else [])]
        write_whole(_receipt(path), json.dumps({"command": command, "digests": digests}))


def write_output(
    path: Path, content: str | bytes, *, command: str, inputs: Iterable[PathLike | None] = ()
) -> None:
    with writing_output(path, command=command, inputs=inputs) as partial:
        partial.write_bytes(content.encode(errors="surrogateescape") if isinstance(content, str) else content)


def _check_folder(path: Path) -> None:
    if isinstance(path, pathlib.Path):
        existing = next(folder for folder in path.absolute().parents if folder.exists())
        if not existing.is_dir():
            raise UserError(f"{path} cannot be written, since {existing} is a file.")


def _is_same_file(output: Path, given: PathLike) -> bool:
    other = as_path(given)
    if isinstance(output, BucketPath) or isinstance(other, BucketPath):
        return absolute(output) == absolute(other)
    return other.exists() and output.samefile(other)


def _receipt(path: Path) -> Path:
    return path.parent / RECEIPTS / path.name


def _read_receipt(path: Path) -> tuple[str | None, list[str]]:
    try:
        receipt = json.loads(_receipt(path).read_bytes())
        return receipt["command"], receipt["digests"]
    except (OSError, json.JSONDecodeError, KeyError):
        return None, []


def _digest(path: Path) -> str:
    with open_for_reading(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
