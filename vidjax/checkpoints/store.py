"""A run's Orbax checkpoints: asynchronous, atomic, and verified when read.

A checkpoint's items `weights` and `optimiser` are flat dictionaries of arrays. So is `average`, in a run that
keeps a moving average of the weights that change. `manifest` gives each array's shape, dtype and checksum.
"""

import contextlib
import errno
import functools
import json
import logging
import os
import pathlib
import re
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from jax.experimental import multihost_utils

from vidjax.checkpoints.uploading import discard, needs_uploading, readable_by_orbax, upload_checkpoint
from vidjax.errors import StorageError, UserError, listing
from vidjax.model.blueprint import Weights
from vidjax.storage import BucketPath, Path, absolute

logger = logging.getLogger(__name__)

# Orbax reaches gs:// through etils, which would otherwise use TensorFlow's gfile in place of fsspec.
os.environ.setdefault("EPATH_USE_TF", "false")

type Items = dict[str, Weights]

# Two, so that a damaged newest checkpoint still leaves one to resume from.
NUM_LATEST_KEPT = 2
# TensorStore's status codes for a network or a permission that failed it.
_UNREACHABLE = re.compile(r"\b(UNAVAILABLE|DEADLINE_EXCEEDED|ABORTED|PERMISSION_DENIED|UNAUTHENTICATED)\b")


class DamagedCheckpointError(UserError):
    def __init__(self, folder: Path, cause: object):
        super().__init__(f"The checkpoint {folder} is damaged ({_first_line(cause)}).")


def best_step(scores: Mapping[int, float], steps: Collection[int]) -> int | None:
    """The step with the highest score; of equals, the one that trained longest."""
    scored_steps = [step for step in steps if step in scores]
    return max(scored_steps, key=lambda step: (scores[step], step), default=None)


def _steps_to_keep(scores: Mapping[int, float], steps: list[int]) -> list[int]:
    kept = {*sorted(steps)[-NUM_LATEST_KEPT:], best_step(scores, steps)}
    return [step for step in steps if step in kept]


class CheckpointStore:
    """Keeps the latest checkpoints and the best. `scores` maps steps to validation scores, as they come."""

    def __init__(self, folder: Path):
        if needs_uploading(folder) and jax.process_count() > 1:
            raise UserError(
                f"Several processes cannot write checkpoints to {folder} together. Give a --workdir on a "
                "shared file system or on gs://. The data may stay where it is."
            )
        self.folder = absolute(folder)
        self.scores: dict[int, float] = {}
        self._manager: ocp.CheckpointManager | None = None
        # For a bucket that Orbax cannot write: where it writes instead, and the upload under way.
        self._staging: pathlib.Path | None = None
        self._upload: Future[None] | None = None

    def restore_newest(self, steps: Sequence[int], shapes: Items) -> tuple[int, Items] | None:
        """Restores the newest readable step onto the shardings in `shapes`, and sets damaged ones aside."""
        damaged: list[tuple[int, DamagedCheckpointError]] = []
        for step in reversed(steps):
            try:
                items = _read(self.folder / str(step), shapes)
            except DamagedCheckpointError as error:
                damaged.append((step, error))
                continue
            multihost_utils.sync_global_devices("checkpoint read")
            for bad_step, problem in damaged:
                aside = self.folder.parent / f"damaged-checkpoint-{bad_step}-{int(time.time())}"
                if jax.process_index() == 0:
                    _move(self.folder / str(bad_step), aside)
                logger.warning(f"{problem} It is now {aside}, and the run goes back to step {step}.")
            multihost_utils.sync_global_devices("damaged checkpoints moved")
            return step, items
        if damaged:
            raise UserError(f"{damaged[0][1]} There is no earlier one to resume from; nothing was changed.")
        return None

    def save(self, step: int, items: Items) -> None:
        """Returns once the arrays are copied to the host; a thread writes them."""
        checksums, finite = jax.device_get(_inspect(items))
        if not finite:
            raise UserError(
                f"The weights are not finite after step {step}, so they were not saved. Lower learning_rate."
            )
        manifest = {
            item: {
                name: {
                    "shape": array.shape,
                    "dtype": array.dtype.name,
                    "checksum": int(checksums[item][name]),
                }
                for name, array in arrays.items()
            }
            for item, arrays in items.items()
        }
        arguments = {item: ocp.args.StandardSave(arrays) for item, arrays in items.items()}
        with self._explaining_failure():
            self._finish_upload()
            self._manager = self._manager or self._open_manager()
            self._manager.save(
                step, args=ocp.args.Composite(**arguments, manifest=ocp.args.JsonSave(manifest)), force=True
            )
        if self._staging is not None:
            uploader = ThreadPoolExecutor(1)
            self._upload = uploader.submit(self._upload_when_written, self._manager, step, dict(self.scores))
            uploader.shutdown(wait=False)

    def close(self) -> None:
        """Waits for the checkpoint that is being written."""
        manager, self._manager = self._manager, None
        if manager is None:
            return
        with self._explaining_failure(), contextlib.ExitStack() as cleanup:
            if self._staging is not None:
                cleanup.callback(shutil.rmtree, self._staging, ignore_errors=True)
            cleanup.callback(manager.close)
            self._finish_upload()

    def should_preserve(self, checkpoints: Sequence[Any], *, context: object) -> list[bool]:
        """Orbax's preservation policy."""
        steps = [checkpoint.step for checkpoint in checkpoints]
        kept = steps if self._staging else _steps_to_keep(self.scores, steps)  # An upload tidies up.
        return [step in kept for step in steps]

    def _open_manager(self) -> ocp.CheckpointManager:
        if needs_uploading(self.folder):
            self._staging = pathlib.Path(tempfile.mkdtemp(prefix="vidjax-"))
        options = ocp.CheckpointManagerOptions(preservation_policy=self)
        return ocp.CheckpointManager(str(self._staging or self.folder), options=options)

    def _upload_when_written(
        self, manager: ocp.CheckpointManager, step: int, scores: dict[int, float]
    ) -> None:
        assert self._staging is not None and isinstance(self.folder, BucketPath)
        manager.wait_until_finished()
        steps_to_keep = functools.partial(_steps_to_keep, scores)
        upload_checkpoint(self._staging / str(step), self.folder / str(step), steps_to_keep)

    def _finish_upload(self) -> None:
        upload, self._upload = self._upload, None
        if upload is not None:
            upload.result()

    @contextlib.contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # TensorStore reports a failed write as a ValueError.
            is_full = any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT))
            advice = f"free some space in {self._staging or self.folder}" if is_full else "fix that"
            raise UserError(
                f"A checkpoint could not be written to {self.folder} ({_first_line(error)}). The earlier "
                f"ones are intact: {advice}, and run the same command to continue."
            ) from error


def read_weights(folder: Path, *, averaged: bool = False) -> Weights:
    """The weights alone, as NumPy arrays, whatever devices wrote them."""
    with _reading(folder):
        manifest = _manifest(folder)
        weights = _read_to_host(folder / "weights", manifest["weights"])
        if averaged:
            weights |= _read_to_host(folder / "average", manifest["average"])
    return weights


def _read_to_host(folder: Path, manifest: Mapping[str, Any]) -> Weights:
    target = {name: np.empty(entry["shape"], jnp.dtype(entry["dtype"])) for name, entry in manifest.items()}
    arrays = _restore(folder, target)
    _verify({name: _checksum(array) for name, array in arrays.items()}, manifest)
    return arrays


def _read(folder: Path, shapes: Items) -> Items:
    with _reading(folder):
        manifest = _manifest(folder)
        items = {item: _restore(folder / item, target) for item, target in shapes.items()}
        for item, checksums in jax.device_get(_inspect(items)[0]).items():
            _verify(checksums, manifest[item])
    return items


@contextlib.contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except (PermissionError, MemoryError, StorageError, jax.errors.JaxRuntimeError):
        raise  # These say nothing about the checkpoint.
    except Exception as error:  # Orbax raises plain `Exception` for an unreadable array.
        if _UNREACHABLE.search(str(error)):
            raise StorageError(f"The checkpoint {folder} is out of reach ({_first_line(error)}).") from error
        raise DamagedCheckpointError(folder, error) from error


def _manifest(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "manifest" / "metadata").read_bytes())


def _restore(folder: Path, target: Weights) -> Weights:
    with readable_by_orbax(folder) as place, ocp.Checkpointer(ocp.StandardCheckpointHandler()) as reader:
        return reader.restore(place, args=ocp.args.StandardRestore(target))


def _move(checkpoint: Path, target: Path) -> None:
    if isinstance(checkpoint, BucketPath):
        assert isinstance(target, BucketPath)
        discard(checkpoint, keep_as=target)
    else:
        checkpoint.rename(str(target))


def _verify(checksums: Mapping[str, Any], manifest: Mapping[str, Any]) -> None:
    if wrong := [name for name, checksum in checksums.items() if checksum != manifest[name]["checksum"]]:
        raise ValueError(f"the checksum of {listing(wrong, 3)} is wrong")


def _checksum(array: Any) -> Any:
    """The wrapping sum of the bits. It is exact, so it does not depend on how the array is sharded."""
    return array.view(f"uint{8 * array.dtype.itemsize}").sum(dtype=np.uint32)


@jax.jit
def _inspect(items: Items) -> tuple[Items, jax.Array]:
    finite = jnp.stack([jnp.isfinite(array).all() for array in jax.tree.leaves(items)]).all()
    return jax.tree.map(_checksum, items), finite


def _first_line(cause: object) -> str:
    """TensorStore buries the system's own words in a long message."""
    if system_error := re.search(r"OS error \d+: ([^\]]+)", str(cause)):
        return system_error[1]
    if error_code := re.search(r"os_error_code='(\d+)'", str(cause)):
        return os.strerror(int(error_code[1]))
    line = str(cause).strip().partition("\n")[0]
    return line.partition(" [source locations")[0][:300]
