"""What a source gives: examples by split, with labels as names."""

import dataclasses
import hashlib
import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from etils import epath

from vidjax.errors import UserError, listing

logger = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.2
UNSPLIT = "all"
_SPLIT_NAMES = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


def split_name(name: str) -> str:
    """`train`, `val` or `test` for their usual spellings."""
    return _SPLIT_NAMES.get(name.lower(), name.lower())


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogateescape"), digest_size=8).hexdigest()


@dataclasses.dataclass(frozen=True, slots=True)
class Example:
    path: str
    labels: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """What stays the same when the dataset moves."""
        return self.path.replace("\\", "/").rpartition("/")[2]

    def signature(self) -> str:
        """Tells this file from another of the same name, without reading it."""
        path = epath.Path(self.path)
        return digest(f"{self.name}:{path.stat().length if path.exists() else ''}")

    def only_label(self) -> str:
        if len(self.labels) != 1:
            raise UserError(f"{self.path} needs exactly one label, but has {listing(self.labels) or 'none'}.")
        return self.labels[0]


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Data with no split of its own has the single split `UNSPLIT`."""

    location: str
    splits: Mapping[str, Sequence[Example]]
    class_names: tuple[str, ...]

    @property
    def has_validation(self) -> bool:
        return self._validation_split() is not None

    def train_and_validation(self) -> tuple[Sequence[Example], Sequence[Example]]:
        """The data's own splits, or else a stratified hold-out that depends only on the file names."""
        examples = self._split(UNSPLIT if UNSPLIT in self.splits else "train")
        if self.has_validation:
            return examples, self.for_evaluation("val")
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
        chosen = [item for item in examples if bool(seen and item.signature() in seen) == (split == "train")]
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

    def _validation_split(self) -> str | None:
        labelled = [name for name in ("val", "test") if name in self.splits and self.splits[name][0].labels]
        return labelled[0] if labelled else None

    def _split(self, name: str) -> Sequence[Example]:
        if name not in self.splits:
            raise UserError(f"{self.location} has no {name} split. It has: {listing(self.splits)}.")
        return self.splits[name]


def hold_out(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """Splits each class four to one. A class of two or more examples lands on both sides."""
    by_class = defaultdict(list)
    for example in examples:
        by_class[example.labels[:1]].append(example)
    held_out = set()
    for members in by_class.values():
        count = max(1, round(HELD_OUT_SHARE * len(members))) if len(members) > 1 else 0
        held_out.update(sorted(members, key=lambda example: digest(example.name))[:count])
    return [item for item in examples if item not in held_out], [
        item for item in examples if item in held_out
    ]
