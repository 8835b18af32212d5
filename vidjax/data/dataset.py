"""What a source gives: examples by split. A dataset also decides what may be scored as held out."""

import dataclasses
import functools
import itertools
import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from vidjax.data.examples import Example
from vidjax.data.kinds import Kind
from vidjax.data.masks import Masked
from vidjax.data.names import UNSPLIT, digest, split_name
from vidjax.data.recordings import identities_of, is_known
from vidjax.data.splits.assigning import deal_folds, hold_out, value_ranges
from vidjax.data.splits.grouping import Groups, group_examples
from vidjax.data.splits.history import NO_HISTORY, History
from vidjax.data.storage import FrameFolder
from vidjax.errors import UserError, listing

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Data with no split of its own has the single split `UNSPLIT`.

    Attributes:
        class_names: the classes, or the names of the numeric columns if it `has_values`.
        missing: the training files that were left out because their absence is normal, as in Kinetics.
        has_own_folds: whether the source has already chosen among official folds, as UCF101's does.
        loses_files: whether missing files are normal, as in datasets of YouTube videos.
        kind: the media that the model takes, if that is known.
    """

    location: str
    splits: Mapping[str, Sequence[Example]]
    class_names: tuple[str, ...]
    missing: Sequence[str] = ()
    _: dataclasses.KW_ONLY
    has_own_folds: bool = False
    loses_files: bool = False
    kind: Kind | None = None

    @functools.cached_property
    def has_values(self) -> bool:
        """Whether its labels are numbers. In each split, all examples are labelled or none is."""
        return any(examples[0].values for examples in self.splits.values() if examples)

    @property
    def has_validation(self) -> bool:
        return self.validation_split is not None

    @property
    def validation_split(self) -> str | None:
        """The given split that validates. Without a labelled `val`, `test` stands in."""
        labelled = [
            name for name in ("val", "test") if name in self.splits and self.splits[name][0].is_labelled
        ]
        return labelled[0] if labelled else None

    @property
    def training_examples(self) -> Sequence[Example]:
        """With none held out."""
        return self._split(UNSPLIT if UNSPLIT in self.splits else "train")

    def map_examples(self, change: Callable[[Example], Example]) -> "Dataset":
        splits = {split: list(map(change, examples)) for split, examples in self.splits.items()}
        return dataclasses.replace(self, splits=splits)

    def identities(self, examples: Sequence[Example]) -> list[str]:
        """Of some of its examples' recordings. Each is looked up once."""
        known = self._identities
        unknown = [example for example in examples if id(example) not in known]
        for example, identity in zip(unknown, identities_of(unknown), strict=True):
            known[id(example)] = (identity, example)
        return [known[id(example)][0] for example in examples]

    def content_keys(self, examples: Sequence[Example]) -> list[str]:
        """A digest of each example's recording, span and labels, or "" where its file cannot be read."""
        masks = [item.storage.mask_path for item in examples if isinstance(item.storage, Masked)]
        mask_identities = dict(zip(masks, identities_of(list(map(Example, masks))), strict=True))
        keys = []
        for example, identity in zip(examples, self.identities(examples), strict=True):
            text = f"{identity}:{example.start}:{example.end}:{example.label_key}"
            if isinstance(example.storage, Masked):
                text += mask_identities[example.storage.mask_path]
            if isinstance(example.storage, FrameFolder):
                text += f"{example.storage.offset}:{example.storage.count}"
            keys.append(digest(text) if is_known(identity) else "")
        return keys

    def in_fold(self, fold: int, num_folds: int) -> "Dataset":
        """The training and validation examples dealt out anew, with one fold validating. `test` stays."""
        pool = [*self.training_examples, *self.splits.get("val", ())]
        groups = self.groups(pool)
        in_fold = deal_folds(groups, num_folds) == fold
        self._announce(
            f"fold {fold} of {num_folds} holds out {in_fold.sum()} of {len(pool)} examples", groups
        )
        others = {name: each for name, each in self.splits.items() if name not in (UNSPLIT, "train", "val")}
        splits = {"train": _chosen(pool, ~in_fold), "val": _chosen(pool, in_fold), **others}
        return dataclasses.replace(self, splits=splits)

    def train_and_validation(
        self, history: History = NO_HISTORY
    ) -> tuple[Sequence[Example], Sequence[Example]]:
        """The data's own splits, or else a grouped, stratified hold-out that depends on content alone.

        What the starting model was trained on, going by `history`, never validates.
        """
        examples = self.training_examples
        if self.has_validation:
            return examples, self._without_trained(self.for_evaluation("val"), history)
        if not self.class_names:
            return examples, []
        identities = self.identities(examples)
        groups = self.groups(examples)
        trained = history.trained_on(examples, identities)
        held_out = hold_out(groups, forbidden=trained, avoided=history.pretrained_on(identities))
        message = f"with no validation split, holding out {held_out.sum()} of {len(examples)} examples"
        if trained.any():
            message += f", and none of the {trained.sum()} that the starting model was trained on"
        self._announce(message, groups)
        return _chosen(examples, ~held_out), _chosen(examples, held_out)

    def for_evaluation(self, split: str, history: History = NO_HISTORY) -> Sequence[Example]:
        """The examples of a split. `val` and `test` leave out what the model was trained on.

        Where the data has no validation split, `val` is all the rest, and `train` is what it was trained
        on. So a new folder is scored whole, and the training folder is not.
        """
        split = split_name(split)
        if split == UNSPLIT:
            return [example for examples in self.splits.values() for example in examples]
        if split == "val" and self.validation_split == "test":
            logger.info(f"{self.location} has no val split: using test.")
            split = "test"
        derivable: tuple[str, ...] = ()
        if history.with_labels:
            derivable = ("train", "val")
        elif UNSPLIT in self.splits:
            derivable = ("val",)
        chosen: Sequence[Example]
        if not self.has_validation and split in derivable:
            chosen = self._derived_split(split, history)
        elif split == "train":
            chosen = self._split(split)
        else:
            chosen = self._without_trained(self._split(split), history)
        if not chosen:
            which = "was" if split == "train" else "was not"
            raise UserError(
                f"{self.location} has no example that the model {which} trained on. Use --split all."
            )
        return chosen

    def references_and(
        self, split: str, history: History = NO_HISTORY
    ) -> tuple[Sequence[Example], Sequence[Example]]:
        """The training examples, and those of another split to compare with them."""
        if split_name(split) in ("train", UNSPLIT):
            raise UserError(
                f"In the split {split}, each example would be its own nearest neighbour. Use val or test."
            )
        train, validation = self.train_and_validation(history)
        if split_name(split) != "val":
            return train, self.for_evaluation(split, history)
        if not validation:
            raise UserError(
                f"{self.location} has no example that can be held out and compared with the rest."
            )
        return train, validation

    def labelled_subset(self, examples: Sequence[Example], fraction: float) -> list[Example]:
        """That fraction of each class's recordings, and at least one. A smaller subset is within a larger."""
        identities = self.identities(examples)
        class_of: dict[str, tuple[str, ...]] = {}
        for example, identity in zip(examples, identities, strict=True):
            class_of.setdefault(identity, example.labels[:1])
        by_class = defaultdict(list)
        for identity in sorted(class_of):
            by_class[class_of[identity]].append(identity)
        kept: set[str] = set()
        for members in by_class.values():
            count = max(1, round(fraction * len(members)))
            kept.update(members[:count])
        return [example for example, identity in zip(examples, identities, strict=True) if identity in kept]

    def count_seen(self, examples: Sequence[Example], history: History) -> dict[str, int]:
        """How many of these examples the model has seen in training, with their labels and without."""
        if not history:
            return {}
        identities = self.identities(examples)
        is_readable = np.array(list(map(is_known, identities)), bool)
        counts = {
            "num_trained_on": history.trained_on(examples, identities),
            "num_pretrained_on": history.pretrained_on(identities),
        }
        return {name: count for name, seen in counts.items() if (count := int((seen & is_readable).sum()))}

    def duplicates_across_splits(self) -> list[str]:
        """A line for each recording that is in more than one split."""
        if len(self.splits) < 2:
            return []
        first_uses: dict[str, dict[str, str]] = defaultdict(dict)
        for split, examples in self.splits.items():
            for example, identity in zip(examples, self.identities(examples), strict=True):
                if is_known(identity):
                    first_uses[identity].setdefault(split, example.path)
        return [
            " and ".join(f"{path} ({split})" for split, path in uses.items())
            for uses in first_uses.values()
            if len(uses) > 1
        ]

    def groups(self, examples: Sequence[Example], *, scenes: bool = True) -> Groups:
        identities = self.identities(examples)
        groups = group_examples(examples, identities, by_sound=self.kind == "audio", scenes=scenes)
        if not all(example.values for example in examples):
            return groups
        values = np.array([[number for _, number in example.values] for example in examples])
        return dataclasses.replace(groups, classes=value_ranges(groups.numbers, values))

    @functools.cached_property
    def _identities(self) -> dict[int, tuple[str, Example]]:
        """By the `id` of an example, which is much cheaper than its hash. Holding it keeps that unique."""
        return {}

    def _derived_split(self, split: str, history: History) -> list[Example]:
        examples = self.for_evaluation(UNSPLIT)
        if not history.with_labels:
            return list(examples)
        trained = history.trained_on(examples, self.identities(examples))
        if split == "val" and trained.any() and not trained.all():
            # Files that were added since may be copies of trained ones, or belong to their named group.
            numbers = self.groups(examples, scenes=False).numbers
            trained = np.isin(numbers, numbers[trained])
        chosen = _chosen(examples, trained if split == "train" else ~trained)
        if 0 < len(chosen) < len(examples):
            which = "was" if split == "train" else "was not"
            logger.info(
                f"Scoring the {len(chosen)} of {len(examples)} examples that the model {which} trained on."
            )
        return chosen

    def _without_trained(self, examples: Sequence[Example], history: History) -> Sequence[Example]:
        if not history.with_labels or history.allows_duplicates:
            return examples
        identities = self.identities(examples)
        trained = history.trained_on(examples, identities) & np.array(list(map(is_known, identities)), bool)
        if trained.any():
            names = listing((example.path for example in _chosen(examples, trained)), 3)
            logger.warning(
                f"Leaving out {trained.sum()} of {len(examples)} examples, since the model was trained on "
                f"their recordings: {names}."
            )
        return _chosen(examples, ~trained)

    def _announce(self, message: str, groups: Groups) -> None:
        kept_together = "".join(f"\n  {note}." for note in groups.notes)
        logger.info(f"{self.location}: {message}.{kept_together}")

    def _split(self, name: str) -> Sequence[Example]:
        if name not in self.splits:
            raise UserError(f"{self.location} has no {name} split. It has: {listing(self.splits)}.")
        return self.splits[name]


def _chosen(examples: Sequence[Example], is_chosen: np.ndarray) -> list[Example]:
    return list(itertools.compress(examples, is_chosen.tolist()))
