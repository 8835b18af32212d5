"""The DATA argument of a command, with the options that say what the data itself cannot."""

import dataclasses
import re
from typing import Literal

from vidjax.data.dataset import Dataset
from vidjax.errors import UserError, check_choice
from vidjax.storage import PathLike

Format = Literal["folders", "images", "frames", "frames_offset", "multi_label"]


@dataclasses.dataclass(frozen=True)
class Data:
    """Each option is the flag `--data-<option>`. docs/data.md says when one is needed."""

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

    def __post_init__(self) -> None:
        if self.format is not None:
            check_choice("--data-format", self.format, Format)
        if self.folds < 2:
            raise UserError(f"--data-folds must be at least 2, not {self.folds}.")
        if self.fold is not None and not 1 <= self.fold <= self.folds:
            raise UserError(f"--data-fold must be from 1 to {self.folds} (--data-folds), not {self.fold}.")
        try:
            re.compile(self.group_pattern or "")
        except re.error as error:
            raise UserError(f"--data-group-pattern is not a regular expression: {error}.") from error


DataLike = Data | Dataset | PathLike
