"""What a source gives: examples by split, with labels as names."""

import dataclasses
import itertools
import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from vidjax.data.names import UNSPLIT, digest, split_name
from vidjax.data.storage import Storage, file_signature
from vidjax.errors import MediaError, UserError, listing
from vidjax.storage import statuses_of

logger = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.2
MEDIA_FILE = Storage()


@dataclasses.dataclass(frozen=True, slots=True)
class Example:
    """`start` and `end` are seconds from the first frame, for a segment of a longer recording."""

    path: str
    labels: tuple[str, ...] = ()
    start: float | None = None
    end: float | None = None
    storage: Storage = MEDIA_FILE

    @property
    def is_segment(self) -> bool:
        return self.start is not None or self.end is not None

    @property
    def is_labelled(self) -> bool:
        return bool(self.labels) or self.storage.has_mask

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
        return dataclasses.replace(self, storage=self.storage.preload(self.path)) if self.is_remote else self

    def signature(self) -> str:
        return self.storage.signature(self.path, f"{self.labels}{self.name}")

    def span(self, duration: float) -> tuple[float, float]:
        """The start and length in seconds, within a recording. An end past the recording's is cut back."""
        start, end = self.start or 0.0, duration if self.end is None else min(self.end, duration)
        if start >= duration:
            raise MediaError(
                f"{self.path}: a segment starts at {start:g} s, but the recording ends at {duration:g} s"
            )
        return start, end - start

    def only_label(self) -> str:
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


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Data with no split of its own has the single split `UNSPLIT`.

    `missing` lists the training files that were left out because their absence is normal, as in Kinetics.
    """

    location: str
    splits: Mapping[str, Sequence[Example]]
    class_names: tuple[str, ...]
    missing: Sequence[str] = ()

    @property
    def has_validation(self) -> bool:
        return self._validation_split() is not None

    @property
    def training_examples(self) -> Sequence[Example]:
        """With none held out."""
        return self._split(UNSPLIT if UNSPLIT in self.splits else "train")

    def train_and_validation(self) -> tuple[Sequence[Example], Sequence[Example]]:
        """The data's own splits, or else a stratified hold-out that depends only on the file names."""
        examples = self.training_examples
        if self.has_validation:
            return examples, self.for_evaluation("val")
        if not self.class_names:
            return examples, []
        train, held_out = hold_out(examples)
        logger.info(
            f"{self.location} has no validation split: holding out {len(held_out)} of {len(examples)} "
            f"examples, a fifth of each class, chosen by file name."
        )
        return train, held_out

    def for_evaluation(self, split: str, trained_on: Collection[str] = ()) -> Sequence[Example]:
        """The examples of a split.

        Where the data has no validation split, `val` is whatever the model was not trained on, going by
        the signatures in `trained_on`. So a new folder is scored whole, and the training folder is not.
        """
        split = split_name(split)
        if split == "val" and (stand_in := self._validation_split()):
            if stand_in != "val":
                logger.info(f"{self.location} has no val split: using {stand_in}.")
            return self.splits[stand_in]
        if split == UNSPLIT:
            return [example for examples in self.splits.values() for example in examples]
        derivable = ("train", "val") if trained_on else ("val",) if UNSPLIT in self.splits else ()
        if self.has_validation or split not in derivable:
            return self._split(split)
        examples, seen = self.for_evaluation(UNSPLIT), set(trained_on)
        is_seen = (
            [signature in seen for signature in signatures(examples)] if seen else [False] * len(examples)
        )
        chosen = [item for item, was in zip(examples, is_seen, strict=True) if was == (split == "train")]
        which = "was" if split == "train" else "was not"
        if not chosen:
            raise UserError(
                f"{self.location} has no example that the model {which} trained on. Use --split all."
            )
        if len(chosen) < len(examples):
            logger.info(
                f"Scoring the {len(chosen)} of {len(examples)} examples that the model {which} trained on."
            )
        return chosen

    def references_and(self, split: str) -> tuple[Sequence[Example], Sequence[Example]]:
        """The training examples, and those of another split to compare with them."""
        if split_name(split) in ("train", UNSPLIT):
            raise UserError(
                f"In the split {split}, each example would be its own nearest neighbour. Use val or test."
            )
        train, validation = self.train_and_validation()
        return train, validation if split_name(split) == "val" else self.for_evaluation(split)

    def _validation_split(self) -> str | None:
        labelled = [
            name for name in ("val", "test") if name in self.splits and self.splits[name][0].is_labelled
        ]
        return labelled[0] if labelled else None

    def _split(self, name: str) -> Sequence[Example]:
        if name not in self.splits:
            raise UserError(f"{self.location} has no {name} split. It has: {listing(self.splits)}.")
        return self.splits[name]


def signatures(examples: Sequence[Example]) -> list[str]:
    """Each example's `signature`, without a request for each file in a bucket."""
    is_file = [type(example.storage).signature is Storage.signature for example in examples]
    statuses = statuses_of([example.path for example in itertools.compress(examples, is_file)])
    return [
        file_signature(f"{example.labels}{example.name}", statuses.get(example.path))
        if by_status
        else example.signature()
        for example, by_status in zip(examples, is_file, strict=True)
    ]


def hold_out(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """Splits each class's files four to one. A class of two or more files lands on both sides."""
    held_out: set[str] = set()
    for files in _files_by_class(examples):
        held_out.update(files[: max(1, round(HELD_OUT_SHARE * len(files))) if len(files) > 1 else 0])
    return [item for item in examples if item.path not in held_out], [
        item for item in examples if item.path in held_out
    ]


def labelled_subset(examples: Sequence[Example], fraction: float) -> list[Example]:
    """That share of each class's files, and at least one. A smaller subset lies within a larger one."""
    kept = {
        path for files in _files_by_class(examples) for path in files[: max(1, round(fraction * len(files)))]
    }
    return [example for example in examples if example.path in kept]


def _files_by_class(examples: Sequence[Example]) -> list[list[str]]:
    """Each class's paths, in an order that looks random but depends only on the file names.

    The segments of one file share a scene, so they stay together, under the class of the first.
    """
    by_class = defaultdict(list)
    for first in {example.path: example for example in reversed(examples)}.values():
        by_class[first.labels[:1]].append((digest(first.file_name), first.path))
    return [[path for _, path in sorted(files)] for files in by_class.values()]
