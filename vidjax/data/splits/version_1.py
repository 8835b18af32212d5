"""Format version 1 knew an example by its name, labels and size. Its runs and models are read with this."""

import itertools
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence

from vidjax.data.examples import Example
from vidjax.data.names import digest
from vidjax.data.storage import Storage, file_signature
from vidjax.storage import statuses_of


def is_signature(entry: str) -> bool:
    """As opposed to an identity, in a model's `trained_on`."""
    return entry.isalnum()


def signatures(examples: Sequence[Example]) -> list[str]:
    is_file = [type(example.storage).signature is Storage.signature for example in examples]
    # All at once, since a bucket would need a request for each.
    statuses = statuses_of([example.path for example in itertools.compress(examples, is_file)])
    return [
        file_signature(f"{example.labels}{example.name}", statuses.get(example.path))
        if by_status
        else example.storage.signature(example.path, f"{example.labels}{example.name}")
        for example, by_status in zip(examples, is_file, strict=True)
    ]


def hold_out(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """A fifth of each class's files, by a hash of their names."""
    held_out: set[str] = set()
    for files in _files_by_class(examples):
        held_out.update(files[: max(1, round(0.2 * len(files))) if len(files) > 1 else 0])
    train = [example for example in examples if example.path not in held_out]
    return train, [example for example in examples if example.path in held_out]


def labelled_subset(examples: Sequence[Example], fraction: float) -> list[Example]:
    kept = {
        path for files in _files_by_class(examples) for path in files[: max(1, round(fraction * len(files)))]
    }
    return [example for example in examples if example.path in kept]


def describe_training_set(class_names: Sequence[str], train: Sequence[Example]) -> dict[str, str]:
    """The digests that a run's record holds."""
    names = json.dumps([class_names, *((example.name, example.labels) for example in train)])
    sample = train[:: max(1, len(train) // 64)]
    return {"names": digest(names), "sizes": digest("".join(signatures(sample)))}


def describe_prepared(class_names: Sequence[str], splits: Mapping[str, Sequence[Example]]) -> str:
    """The digest that a prepared dataset's record holds."""
    names = [[split, [(item.name, item.labels) for item in examples]] for split, examples in splits.items()]
    sample = [item for examples in splits.values() for item in examples[:: len(examples) // 64 + 1]]
    return digest(json.dumps([class_names, names, signatures(sample)]))


def _files_by_class(examples: Sequence[Example]) -> list[list[str]]:
    by_class = defaultdict(list)
    for first in {example.path: example for example in reversed(examples)}.values():
        by_class[first.labels[:1]].append((digest(first.file_name), first.path))
    return [[path for _, path in sorted(files)] for files in by_class.values()]
