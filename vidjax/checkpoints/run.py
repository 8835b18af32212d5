"""A run directory: its record, its lock, its log of metrics and its checkpoints."""

import contextlib
import json
import re
from collections.abc import Mapping
from typing import Any

from vidjax.checkpoints.early_stopping import is_out_of_patience
from vidjax.checkpoints.uploading import finished_steps
from vidjax.errors import UserError, listing
from vidjax.model.blueprint import Weights
from vidjax.model.lora import merge_adapters
from vidjax.model.progress import UNRECORDED_SPLIT, Progress
from vidjax.storage import PathLike, as_path, write_whole
from vidjax.storage.records import read_record, write_record

FORMAT = "vidjax run"
VERSION = 2
# The key, on evaluation rows of the log, whose highest value marks the best checkpoint.
SCORE = "val_score"
# After a checkpoint's name, it asks for the weights as trained, in place of their moving average.
_RAW = ":raw"
_MODEL_PARTS = ("inputs", "backbone", "task")
_LOG_SUFFIXES = (".log", ".out", ".err")


def built_fields(config: Mapping[str, Any], model: Mapping[str, Any]) -> dict[str, Any]:
    """A config's dotted fields, with its inputs, backbone and task as the stored `model` has them."""
    fields = {name: value for name, value in config.items() if name.partition(".")[0] not in _MODEL_PARTS}

    def add(path: str, value: Any) -> None:
        if isinstance(value, Mapping) and "class" in value:
            for name, item in value.items():
                add(f"{path}.{'factory' if name == 'class' else name}", item)
        else:
            fields[path] = value

    for part in _MODEL_PARTS:
        add(part, model[part])
    return fields


class Run:
    def __init__(self, path: PathLike):
        self.path = as_path(path)
        self.record_file = self.path / "run.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.findings_file = self.path / "validation.json"
        self.checkpoints = self.path / "checkpoints"

    def exists(self) -> bool:
        return self.record_file.exists()

    def read(self) -> dict[str, Any]:
        return read_record(self.record_file, FORMAT, VERSION)

    def write(self, fields: dict[str, Any]) -> None:
        write_record(self.record_file, FORMAT, VERSION, fields)

    def broken_files(self) -> dict[str, str]:
        """The messages about the files that any host found broken, by their examples' name keys."""
        files = [path for path in self.path.iterdir() if re.fullmatch(r"broken-\d+\.json", path.name)]
        return {name: message for file in files for name, message in json.loads(file.read_bytes()).items()}

    def add_broken_files(self, host: int, messages: dict[str, str]) -> None:
        file = self.path / f"broken-{host}.json"
        earlier = json.loads(file.read_bytes()) if file.exists() else {}
        write_whole(file, json.dumps(earlier | messages, indent=1))

    def check_usable(self) -> None:
        """A new run needs a folder that is empty, apart from hidden files and a scheduler's logs."""
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file, but --workdir takes a folder.")
        if self.path.exists() and not self.exists():
            names = sorted(path.name for path in self.path.iterdir())
            others = [name for name in names if not name.startswith(".") and not name.endswith(_LOG_SUFFIXES)]
            if others:
                raise UserError(
                    f"{self.path} is not a vidjax run, and it holds other files ({listing(others)}). "
                    f"Choose a new or empty --workdir; nothing was changed."
                )

    def steps(self) -> list[int]:
        """The steps with a finished checkpoint, oldest first."""
        return finished_steps(self.checkpoints)

    def metrics(self) -> list[dict[str, Any]]:
        """The rows of the log, less one that a crash cut short."""
        rows = []
        for line in self.metrics_file.read_bytes().splitlines() if self.metrics_file.exists() else ():
            with contextlib.suppress(ValueError):
                rows.append(json.loads(line))
        return rows

    def scores(self) -> dict[int, float]:
        return {row["step"]: row[SCORE] for row in self.metrics() if SCORE in row}

    def final_step(self, record: dict[str, Any]) -> int:
        """The step at which the run stopped early, or else its planned last. `record` is the run's own."""
        patience = record["config"].get("early_stopping_patience")
        if patience is not None:
            last = max(self.steps(), default=0)
            if is_out_of_patience(self.scores(), last, patience):
                return last
        return record["num_steps"]

    def read_weights(self, checkpoint: str | int, *, averaged: bool = False) -> Weights:
        """The weights of the "last" or "best" checkpoint, or of a step, on the host and with LoRA merged."""
        from vidjax.checkpoints.store import read_weights

        step = self._step_of(checkpoint, self._named_steps())
        return merge_adapters(read_weights(self.checkpoints / str(step), averaged=averaged))

    def progress(self, checkpoint: str | int, record: dict[str, Any]) -> Progress:
        """Of the "last" or "best" checkpoint, or of a step. ":raw" may follow. `record` is the run's own."""
        wants_raw = str(checkpoint).endswith(_RAW)
        checkpoint = str(checkpoint).removesuffix(_RAW)
        named = self._named_steps()
        step = self._step_of(checkpoint, named)
        final_step = self.final_step(record)
        stopped_early = final_step < record["num_steps"]
        if step == named["last"]:
            was_picked = checkpoint == "best" or stopped_early
        else:
            was_picked = step == named.get("best")  # Asking for it by its number picks it just the same.
        split = record["data"].get("validation_split", UNRECORDED_SPLIT)
        return Progress(
            step,
            record["num_steps"],
            finished=named["last"] >= final_step,
            checkpoint_picked_on=split if was_picked else None,
            stopped_early=stopped_early,
            averaged=record["config"].get("ema_decay") is not None and not wants_raw,
        )

    def _named_steps(self) -> dict[str, int]:
        from vidjax.checkpoints.store import best_step

        steps = self.steps()
        if not steps:
            raise UserError(f"{self.path} has no checkpoint yet. Run `vidjax train` again to continue it.")
        named = {"last": steps[-1]}
        if (best := best_step(self.scores(), steps)) is not None:
            named["best"] = best
        return named | {str(step): step for step in steps}

    def _step_of(self, checkpoint: str | int, named: dict[str, int]) -> int:
        if str(checkpoint) not in named:
            raise UserError(f"{self.path} has no {checkpoint!r} checkpoint. It has: {', '.join(named)}.")
        return named[str(checkpoint)]
