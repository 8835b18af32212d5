"""One thing to train on or to score: a recording or a segment of it, labelled with classes or numbers."""

import dataclasses
from collections.abc import Iterable

from vidjax.data.storage import Copy, Storage
from vidjax.errors import MediaError, UserError, listing

MEDIA_FILE = Storage()

# Numeric labels: the name and the number of each column.
type Values = tuple[tuple[str, float], ...]


def unnamed_columns(count: int) -> tuple[str, ...]:
    """What numeric columns are called when the data gives them no names."""
    return ("label",) if count == 1 else tuple(f"label_{index}" for index in range(count))


def describe_values(values: Iterable[tuple[str, float]]) -> str:
    return ", ".join(f"{name}={number:.7g}" for name, number in values)


@dataclasses.dataclass(frozen=True, slots=True)
class Example:
    """`start` and `end` are seconds from the first frame, for a segment of a longer recording.

    The examples of one `group`, such as a subject or a camera, stay on one side of a split.
    For regression an example has `values`, and no `labels`. A training job sets `copy`.
    """

    path: str
    labels: tuple[str, ...] = ()
    start: float | None = None
    end: float | None = None
    storage: Storage = MEDIA_FILE
    group: str | None = None
    values: Values = ()
    copy: Copy | None = dataclasses.field(default=None, compare=False, repr=False)

    @property
    def is_segment(self) -> bool:
        return self.start is not None or self.end is not None

    @property
    def is_labelled(self) -> bool:
        return bool(self.labels or self.values) or self.storage.has_mask

    @property
    def label_key(self) -> str:
        """Equal for examples that are labelled alike. Runs store digests of it, so its form must stay."""
        return str(self.values or self.labels)

    @property
    def file_name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def name(self) -> str:
        """What stays the same when the dataset moves."""
        return f"{self.file_name}@{self.start}-{self.end}" if self.is_segment else self.file_name

    @property
    def is_remote(self) -> bool:
        return self.storage.is_remote(self.path)

    def preload(self) -> "Example":
        if not self.is_remote or (self.copy and self.copy.replaces_original()):
            return self
        return dataclasses.replace(self, storage=self.storage.preload(self.path))

    def span(self, duration: float) -> tuple[float, float]:
        """The start and length in seconds, within a recording. An end past the recording's is cut back."""
        start = self.start or 0.0
        end = duration if self.end is None else min(self.end, duration)
        if start >= duration:
            raise MediaError(
                f"{self.path}: a segment starts at {start:g} s, but the recording ends at {duration:g} s"
            )
        return start, end - start

    def only_label(self) -> str:
        if self.values:
            raise UserError(
                f"{self.path} is labelled with numbers ({describe_values(self.values)}), not with a class. "
                "Those need the task Regression, as in `vivit/finetune:regression`."
            )
        if len(self.labels) != 1:
            advice = (
                "For several, use the task MultiLabelClassification, as `vivit/finetune:multi_label` does."
                if self.labels
                else "Put each class in a folder of its own, or list the files with a column named label."
            )
            raise UserError(
                f"{self.path} needs exactly one label, but has {listing(self.labels) or 'none'}. {advice}"
            )
        return self.labels[0]
