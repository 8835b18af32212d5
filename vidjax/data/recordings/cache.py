"""Remembers identities and fingerprints between commands. It is safe to delete."""

import contextlib
import itertools
import sqlite3
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vidjax.storage import cache_folder

_KEYS_IN_A_QUERY = 900


class Entry(NamedTuple):
    """`stamp` is the state of the file when `value` was computed, with that of `witness` if there is one."""

    stamp: str
    witness: str
    value: bytes


def read_entries(keys: Sequence[str]) -> dict[str, Entry]:
    found = {}
    with contextlib.suppress(OSError, sqlite3.Error), _database() as database:
        for batch in itertools.batched(keys, _KEYS_IN_A_QUERY):
            some = {_encode(key): key for key in batch}
            query = f"SELECT * FROM entries WHERE key IN ({','.join('?' * len(some))})"
            for key, stamp, witness, value in database.execute(query, list(some)):
                found[some[key]] = Entry(stamp, _decode(witness) if witness else "", value)
    return found


def write_entries(entries: dict[str, Entry]) -> None:
    """A cache that is read-only, locked or damaged costs only time."""
    rows = [
        (_encode(key), stamp, _encode(witness), value) for key, (stamp, witness, value) in entries.items()
    ]
    with contextlib.suppress(OSError, sqlite3.Error), _database() as database:
        database.executemany("REPLACE INTO entries VALUES (?, ?, ?, ?)", rows)


@contextlib.contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    cache_folder().mkdir(parents=True, exist_ok=True)
    with contextlib.closing(sqlite3.connect(cache_folder() / "recordings-1.sqlite")) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        database.execute(
            "CREATE TABLE IF NOT EXISTS entries (key PRIMARY KEY, stamp, witness, value) WITHOUT ROWID"
        )
        yield database


def _encode(path: str) -> bytes:
    """File names need not be valid Unicode."""
    return path.encode(errors="surrogateescape")


def _decode(path: bytes) -> str:
    return path.decode(errors="surrogateescape")
