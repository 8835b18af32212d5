"""The recordings that a model's weights have learnt from, over all the runs that led to them."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from vidjax.data.examples import Example
from vidjax.data.recordings import without_sound
from vidjax.data.splits import version_1


@dataclasses.dataclass(frozen=True)
class History:
    """Attributes:
    with_labels: identities of recordings that are never scored as held out.
    without_labels: those seen only in self-supervised pretraining. They are scored, and counted.
    allows_duplicates: a given split is scored whole, as its paper scores it, even where it repeats those.
    """

    with_labels: frozenset[str] = frozenset()
    without_labels: frozenset[str] = frozenset()
    allows_duplicates: bool = False

    def __bool__(self) -> bool:
        return bool(self.with_labels or self.without_labels)

    def after_training_on(
        self, identities: Iterable[str], *, uses_labels: bool, uses_sound: bool
    ) -> "History":
        added = frozenset(identities if uses_sound else map(without_sound, identities))
        if uses_labels:
            return dataclasses.replace(self, with_labels=self.with_labels | added)
        return dataclasses.replace(self, without_labels=self.without_labels | added)

    def trained_on(self, examples: Sequence[Example], identities: Sequence[str]) -> np.ndarray:
        """bool [N]: whether any part of each example's recording was trained on with its label."""
        known = self.with_labels
        if signatures := {entry for entry in known if version_1.is_signature(entry)}:
            matches = zip(identities, version_1.signatures(examples), strict=True)
            known |= {identity for identity, signature in matches if signature in signatures}
        return _are_in(known, identities)

    def pretrained_on(self, identities: Sequence[str]) -> np.ndarray:
        return _are_in(self.without_labels, identities)

    def to_json(self) -> dict[str, Any]:
        return {
            "trained_on": sorted(self.with_labels),
            "pretrained_on": sorted(self.without_labels),
            "allows_duplicates": self.allows_duplicates,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "History":
        return cls(
            frozenset(stored["trained_on"]),
            frozenset(stored.get("pretrained_on", ())),
            stored.get("allows_duplicates", False),
        )


NO_HISTORY = History()


def _are_in(known: frozenset[str], identities: Sequence[str]) -> np.ndarray:
    if not known:
        return np.zeros(len(identities), bool)
    return np.array([identity in known or without_sound(identity) in known for identity in identities], bool)
