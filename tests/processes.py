"""Watches the processes that a test has started, through Linux's /proc."""

import time
from pathlib import Path


def _status(process_id):
    """The state's letter and the parent's id. A process that is gone reads as a zombie."""
    try:
        state, parent = Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()[:2]
    except (OSError, ValueError):
        return "Z", 0
    return state, int(parent)


def children(parent):
    ids = [int(path.name) for path in Path("/proc").iterdir() if path.name.isdecimal()]
    return [process_id for process_id in ids if _status(process_id)[1] == parent]


def wait_until_ended(process_ids, timeout=20):
    deadline = time.monotonic() + timeout
    while running := [process_id for process_id in process_ids if _status(process_id)[0] != "Z"]:
        assert time.monotonic() < deadline, f"still running: {running}"
        time.sleep(0.01)
