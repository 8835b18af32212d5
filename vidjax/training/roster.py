"""Which examples a run trains on, in which order, and which it holds out. A run keeps this to resume."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from vidjax.data.dataset import Dataset
from vidjax.data.examples import Example
from vidjax.data.names import digest
from vidjax.errors import UserError, listing

# For each role, an entry for each example: "<its content key>:<a digest of its name>".
type StoredRoster = Mapping[str, Sequence[str]]


@dataclasses.dataclass(frozen=True)
class Roster:
    """The examples of the training split, by role. `unused` are those that `label_fraction` leaves out."""

    train: Sequence[Example]
    unused: Sequence[Example]
    held_out: Sequence[Example]

    def to_json(self, dataset: Dataset) -> StoredRoster:
        return {
            role: [
                f"{key}:{name_key(example)}"
                for example, key in zip(examples, dataset.content_keys(examples), strict=True)
            ]
            for role, examples in vars(self).items()
        }


class ChangedDataError(UserError):
    pass


def name_key(example: Example) -> str:
    return digest(f"{example.label_key}{example.name}")


def match_roster(stored: StoredRoster, dataset: Dataset, broken: Collection[str]) -> Roster:
    """Gives each example the place that it had, going by its content, whatever it is called now.

    Names count only for a file that has become unreadable, or that was broken and has been repaired.
    `broken` has the name keys of the files that the run found broken.
    """
    examples = dataset.training_examples
    keys = dataset.content_keys(examples)
    by_content: dict[str, list[int]] = defaultdict(list)
    for index in reversed(range(len(examples))):
        by_content[keys[index]].append(index)

    places: dict[str, list[int | None]] = {}
    for role, entries in stored.items():
        contents = (entry.partition(":")[0] for entry in entries)
        places[role] = [by_content[key].pop() if key and by_content.get(key) else None for key in contents]

    by_name: dict[str, list[int]] = defaultdict(list)
    for index in sorted((index for indices in by_content.values() for index in indices), reverse=True):
        by_name[name_key(examples[index])].append(index)
    num_gone = 0
    for role, indices in places.items():
        for place in (place for place, index in enumerate(indices) if index is None):
            key, _, name = stored[role][place].partition(":")
            namesakes = by_name.get(name)
            if namesakes and (not key or not keys[namesakes[-1]] or name in broken):
                indices[place] = namesakes.pop()
            else:
                num_gone += 1

    new = [examples[index].path for index in sorted(index for each in by_name.values() for index in each)]
    if new or num_gone:
        total = sum(map(len, stored.values()))
        changes = []
        if num_gone:
            changes.append(f"{num_gone} of the run's {total} examples are gone or changed")
        if new:
            changes.append(f"{len(new)} are new, or have other content or labels ({listing(new, 3)})")
        raise ChangedDataError(f"in {dataset.location}, {' and '.join(changes)}")
    found = {role: [examples[index] for index in each if index is not None] for role, each in places.items()}
    return Roster(**found)
