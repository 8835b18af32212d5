"""Epic Kitchens actions: a verb and a noun, each with its own softmax."""

import re
from collections.abc import Sequence

import numpy as np

from vidjax.data.examples import Example
from vidjax.errors import UserError
from vidjax.tasks.base import Prediction
from vidjax.tasks.classification import Classification, label_columns, label_ranks, mean_class_accuracy

EPIC_NOUNS, EPIC_VERBS = 300, 97


class VerbNounClassification(Classification):
    """Each class is named "<verb> <noun>". Any verb may be predicted with any noun, seen together or not.

    As in the official code, one Dense holds both heads, nouns first, and the loss is the mean of the two.
    """

    usual_num_outputs = EPIC_NOUNS + EPIC_VERBS

    def __init__(
        self, *, class_names: Sequence[str], label_smoothing: float = 0.0, pre_logits_width: int | None = None
    ):
        pairs = [_output_names(name) for name in class_names]
        nouns = list(dict.fromkeys(noun for _, noun in pairs))
        verbs = list(dict.fromkeys(verb for verb, _ in pairs))
        super().__init__(
            class_names=nouns + verbs, label_smoothing=label_smoothing, pre_logits_width=pre_logits_width
        )
        self._nouns = slice(len(nouns))
        self._verbs = slice(len(nouns), None)

    def target(self, example: Example) -> np.ndarray:
        return self._mark(example, _output_names(example.only_label()))

    def predict(self, path: str, outputs: np.ndarray) -> Prediction:
        verbs = self._scores(outputs, self._verbs)
        nouns = self._scores(outputs, self._nouns)
        verb = next(iter(verbs))
        noun = next(iter(nouns))
        action = f"{verb.removeprefix('verb ')} {noun.removeprefix('noun ')}"
        return Prediction(path, action, verbs[verb] * nouns[noun], verbs | nouns)

    def judge(self, example: Example, row: np.ndarray) -> tuple[str, str, float]:
        """A right prediction is spelled as its label, which may have an underscore for the space."""
        label, prediction, score = super().judge(example, row)
        if _output_names(label) == _output_names(prediction):
            prediction = label
        return label, prediction, score

    def metrics(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        noun, verb = (label_ranks(outputs[:, head], targets[:, head]) == 0 for head in self._heads())
        nouns, verbs = (label_columns(targets[:, head]) for head in self._heads())
        actions = nouns * len(self.output_names) + verbs
        return {
            "top1": float(np.mean(noun & verb)),
            "verb_top1": float(verb.mean()),
            "noun_top1": float(noun.mean()),
            "mean_class_accuracy": mean_class_accuracy(noun & verb, actions),
        }

    @classmethod
    def numbered_classes(cls, num_outputs: int) -> tuple[str, ...]:
        if num_outputs != EPIC_NOUNS + EPIC_VERBS:
            raise UserError(f"A head of {num_outputs} outputs is not Epic Kitchens' 300 nouns and 97 verbs.")
        return tuple(f"{min(noun, EPIC_VERBS - 1)} {noun}" for noun in range(EPIC_NOUNS))

    def _heads(self) -> list[slice]:
        return [self._nouns, self._verbs]


def _output_names(action: str) -> tuple[str, str]:
    """The verb and the noun, each with a prefix because a word such as "filter" can be both."""
    match = re.fullmatch(r"([^ _]+)[ _](.+)", action)
    if not match:
        raise UserError(f"The class {action!r} is not a verb and a noun. Name it like 'open drawer'.")
    return f"verb {match[1]}", f"noun {match[2]}"
