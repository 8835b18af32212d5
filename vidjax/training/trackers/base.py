"""What an experiment tracker must offer."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

Outcome = Literal["finished", "stopped", "failed"]


class Tracker(abc.ABC):
    """One run at a tracking service. Its methods are all called on one thread, which is not the main one.

    Attributes:
        name: that of its config field, of its extra and of the module that it imports.
        run_id: what continues this run later.
    """

    name: ClassVar[str]
    run_id: str

    @abc.abstractmethod
    def __init__(self, project: str, *, run_name: str, run_id: str | None, config: Mapping[str, Any]):
        """Starts a run, or continues the one with `run_id`. `config` has dotted names and JSON values."""

    @abc.abstractmethod
    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        """Steps can repeat: a resumed run goes back to its last checkpoint."""

    @abc.abstractmethod
    def finish(self, outcome: Outcome) -> None: ...
