"""Reports a run as it goes: the progress bar, metrics.jsonl and TensorBoard."""

import contextlib
import datetime
import json
import logging
import pathlib
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import tensorboardX
from rich.progress import TaskID

from vidjax.checkpoints.run import Run
from vidjax.console import console, progress_bar
from vidjax.storage import BucketPath, write_whole

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_UPLOADS = 30
_SECONDS_BETWEEN_LINES = 10  # Where there is no terminal for a bar, as in a scheduler's log.


class Monitor(contextlib.ExitStack):
    """Opening it forgets the rows after `start`, which the resumed run is about to write again.

    `peak_speed` is the clips a second at which the devices would run at their peak, if that is known.
    `listener` is called with each row that is written.
    """

    def __init__(
        self,
        run: Run,
        *,
        start: int,
        num_steps: int,
        batch_size: int,
        peak_speed: float | None,
        writes: bool,
        listener: Callable[[int, dict[str, float]], None],
    ):
        super().__init__()
        self._run = run
        self._num_steps = num_steps
        self._batch_size = batch_size
        self._peak_speed = peak_speed
        self._listener = listener
        self._board = None
        if writes:
            self._folder = self._local_folder()
            self._log = self._folder / run.metrics_file.name
            write_whole(self._log, "".join(_line(row) for row in run.metrics() if row["step"] <= start))
            self._board = self.enter_context(
                tensorboardX.SummaryWriter(str(self._folder / "tensorboard"), purge_step=start + 1)
            )
        self._last_upload = time.perf_counter()
        self._progress = self.enter_context(progress_bar())
        self._bar = self._progress.add_task("train", total=num_steps, completed=start, status="")
        self._window_start = time.perf_counter()
        self._window_steps = 0
        self._window_wait = 0.0
        self._last_line = 0.0

    def step_done(self, step: int, metrics: dict[str, float], input_wait: float | None, *, log: bool) -> None:
        """`input_wait` is None for the first step, whose time is mostly compilation and is not counted."""
        now = time.perf_counter()
        status = f"loss {metrics['loss']:.4f}"
        if input_wait is None:
            self._window_start = now
        else:
            self._window_steps += 1
            self._window_wait += input_wait
            elapsed = now - self._window_start
            speed = self._window_steps * self._batch_size / elapsed
            waiting = min(1.0, self._window_wait / elapsed)
            metrics = {**metrics, "clips_per_second": speed, "input_wait": waiting}
            status += f"  {speed:.1f} clips/s  input wait {waiting:.0%}"
            if self._peak_speed:
                metrics["mfu"] = speed / self._peak_speed
                status += f"  MFU {metrics['mfu']:.0%}"
            if log and not console.is_terminal and now - self._last_line > _SECONDS_BETWEEN_LINES:
                left = datetime.timedelta(seconds=round((self._num_steps - step) * self._batch_size / speed))
                logger.info(f"step {step}/{self._num_steps}  {status}  {left} left")
                self._last_line = now
        self._progress.update(self._bar, completed=step, status=status)
        if log:
            self.write(step, metrics)
            self._window_start = now
            self._window_steps = 0
            self._window_wait = 0.0

    @contextlib.contextmanager
    def side_task(self, name: str, total: int) -> Iterator[Any]:
        """A second bar, and a function that advances it. Its time is not counted against training speed."""
        began = time.perf_counter()
        bar: TaskID = self._progress.add_task(name, total=total, status="")
        yield lambda: self._progress.advance(bar)
        self._progress.remove_task(bar)
        self._window_start += time.perf_counter() - began

    def write(self, step: int, values: dict[str, float]) -> None:
        if self._board is None:
            return
        with self._log.open("a") as file:
            file.write(_line({"step": step, **values}))
        for name, value in values.items():
            self._board.add_scalar(name, value, step)
        self._listener(step, values)
        if time.perf_counter() - self._last_upload > _SECONDS_BETWEEN_UPLOADS:
            self.flush()

    def flush(self) -> None:
        """Brings a bucket's log up to date. It must hold every row up to a checkpoint before that counts."""
        if self._board is not None and isinstance(self._run.path, BucketPath):
            # From a snapshot: TensorBoard's thread may be appending to its file.
            for file in [self._log, *self._folder.glob("tensorboard/*")]:
                write_whole(self._run.path / file.relative_to(self._folder).as_posix(), file.read_bytes())
        self._last_upload = time.perf_counter()

    def _local_folder(self) -> pathlib.Path:
        """A bucket's files cannot be appended to, so they are written here and uploaded whole."""
        if not isinstance(self._run.path, BucketPath):
            return self._run.path
        folder = self.enter_context(tempfile.TemporaryDirectory(prefix="vidjax-"))
        self.callback(self.flush)
        return pathlib.Path(folder)


def _line(row: dict[str, Any]) -> str:
    return json.dumps(row) + "\n"
