"""The DATA argument of a command, with the options that say what the data itself cannot."""

import dataclasses
from typing import Literal

from vidjax.data.examples import Dataset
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

    def __post_init__(self) -> None:
        if self.format is not None:
            check_choice("--data-format", self.format, Format)
        if self.fold not in (None, 1, 2, 3):
            raise UserError(f"--data-fold must be 1, 2 or 3, not {self.fold}.")


DataLike = Data | Dataset | PathLike
