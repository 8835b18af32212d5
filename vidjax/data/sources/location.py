"""The DATA argument of a command, with the options that say what the data itself cannot."""

import dataclasses
import re
from typing import Literal

from vidjax.data.dataset import Dataset
from vidjax.errors import UserError, check_choice
from vidjax.storage import PathLike

Format = Literal["folders", "images", "frames", "frames_offset", "multi_label"]
TimeUnit = Literal["seconds", "milliseconds", "minutes", "frames"]


@dataclasses.dataclass(frozen=True)
class Data:
    """Each option is the flag `--data-<option>`. docs/data.md and docs/tables.md say when one is needed."""

    location: str
    _: dataclasses.KW_ONLY
    root: str | None = None
    format: Format | None = None
    classes: str | None = None
    label_column: str | None = None
    label_offset: int = 0
    fold: int | None = None
    pattern: str | None = None
    folds: int = 5
    group_pattern: str | None = None
    path_column: str | None = None
    start_column: str | None = None
    end_column: str | None = None
    duration_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    ignore_columns: str | None = None
    time_unit: TimeUnit | None = None
    encoding: str | None = None
    numeric: bool = False

    def __post_init__(self) -> None:
        if self.format is not None:
            check_choice("--data-format", self.format, Format)
        if self.time_unit is not None:
            check_choice("--data-time-unit", self.time_unit, TimeUnit)
        if self.end_column and self.duration_column:
            raise UserError("Give --data-end-column or --data-duration-column, not both.")
        if self.numeric and (self.classes or self.label_offset or self.format == "multi_label"):
            raise UserError(
                "--data-classes, --data-label-offset and --data-format multi_label are for classes, but "
                "these labels are read as numbers."
            )
        if self.group_column and self.group_pattern:
            raise UserError("Give --data-group-column or --data-group-pattern, not both.")
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError as error:
            raise UserError(
                f"--data-encoding {self.encoding} is unknown. Examples are gbk, shift_jis and cp1251."
            ) from error
        if self.folds < 2:
            raise UserError(f"--data-folds must be at least 2, not {self.folds}.")
        if self.fold is not None and not 1 <= self.fold <= self.folds:
            raise UserError(f"--data-fold must be from 1 to {self.folds} (--data-folds), not {self.fold}.")
        try:
            re.compile(self.group_pattern or "")
        except re.error as error:
            raise UserError(f"--data-group-pattern is not a regular expression: {error}.") from error

    @property
    def named_columns(self) -> dict[str, str]:
        """The columns of a table that the user has named, by what they hold."""
        columns = {
            "path": self.path_column,
            "label": self.label_column,
            "start": self.start_column,
            "end": self.end_column,
            "duration": self.duration_column,
            "split": self.split_column,
            "group": self.group_column,
        }
        return {role: name for role, name in columns.items() if name}

    def refuse_column_options(self, reason: str, *, but: tuple[str, ...] = ()) -> None:
        """For a source on which they could have no effect. `but` are the roles that it does honour."""
        flags = [f"--data-{role}-column" for role in self.named_columns if role not in but]
        if self.time_unit:
            flags.append("--data-time-unit")
        if flags:
            raise UserError(f"{reason}, so {flags[0]} cannot be used.")


type DataLike = Data | Dataset | PathLike
