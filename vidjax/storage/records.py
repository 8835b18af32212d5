"""The versioned JSON file that says what a folder is."""

import json
from typing import Any

from vidjax.errors import UserError
from vidjax.storage.paths import Path
from vidjax.storage.writing import write_whole


def read_record(path: Path, kind: str, version: int) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: it is not JSON ({error}).") from error
    if (
        not isinstance(record, dict)
        or record.get("format") != kind
        or not isinstance(record.get("version"), int)
    ):
        raise UserError(f"{path} does not describe a {kind}.")
    if record["version"] > version:
        raise UserError(
            f"{path} has format version {record['version']}, and this vidjax reads up to {version}. Upgrade "
            "vidjax."
        )
    return record


def write_record(path: Path, kind: str, version: int, fields: dict[str, Any], indent: int | None = 1) -> None:
    write_whole(
        path, json.dumps({**fields, "format": kind, "version": version}, indent=indent, default=repr) + "\n"
    )
