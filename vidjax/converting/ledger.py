"""Keeps count of a checkpoint's tensors while a converter takes them."""

import re

import numpy as np

from vidjax.converting.containers import Tensors
from vidjax.errors import UserError, listing


class Ledger:
    """Each tensor must be taken, or dropped for a reason, before `close`."""

    def __init__(self, source: str, tensors: Tensors):
        self.source = source
        self.remaining = dict(tensors)
        self.dropped: dict[str, str] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.remaining

    def find(self, pattern: str) -> list[re.Match[str]]:
        """The remaining names that match the whole of a regular expression."""
        return [match for name in self.remaining if (match := re.fullmatch(pattern, name))]

    def take(self, *names: str) -> np.ndarray:
        """The tensor under the first of these spellings that the checkpoint has."""
        for name in names:
            if name in self.remaining:
                return self.remaining.pop(name)
        raise UserError(f"The checkpoint {self.source} is incomplete: it has no tensor {names[0]}.")

    def drop(self, pattern: str, reason: str) -> None:
        for match in self.find(pattern):
            del self.remaining[match[0]]
            self.dropped[match[0]] = reason

    def strip_prefix(self, prefix: str) -> None:
        self.remaining = {name.removeprefix(prefix): array for name, array in self.remaining.items()}

    def rename(self, pattern: str, replacement: str) -> None:
        self.remaining = {re.sub(pattern, replacement, name): array for name, array in self.remaining.items()}

    def close(self) -> None:
        if self.remaining:
            raise UserError(
                f"The checkpoint {self.source} has tensors that the model has no place for, so it would not "
                f"compute the same function: {listing(self.remaining)}."
            )
