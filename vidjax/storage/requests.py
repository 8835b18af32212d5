"""Requests to object stores: one fsspec connection pool for each, and retries of what is transient."""

import errno
import functools
import logging
import os
import random
import time
from typing import Any

from vidjax.errors import StorageError

logger = logging.getLogger(__name__)

# What to install for each kind of URL.
DRIVERS = {
    "s3": "the extra s3: pip install '.[s3]'",
    "gs": "the extra gcs: pip install '.[gcs]'",
    "az": "adlfs: pip install adlfs",
}

# Seconds of retrying. A store that has never answered is more likely mistyped than down.
FIRST_PATIENCE = 20.0
PATIENCE = 600.0
_LONGEST_PAUSE = 3.0
_SECONDS_BETWEEN_WARNINGS = 30.0
_MAX_CONNECTIONS = 128

# The drivers share no exception classes, so these are looked for in an error's class name and text.
_PERMANENT = ("Credential", "ProfileNotFound", "ParamValidation", "Forbidden", "Authenticat")


class Store:
    """An fsspec file system whose failures are `FileNotFoundError` or `StorageError`, and nothing else."""

    def __init__(self, protocol: str):
        self._file_system = _connect(protocol)
        self._has_answered = False
        self._last_warning = -_SECONDS_BETWEEN_WARNINGS

    def request(self, url: str, method: str, *arguments: Any, **options: Any) -> Any:
        """Calls a method of the file system. `url` is what messages name."""
        patience = PATIENCE if self._has_answered else FIRST_PATIENCE
        deadline = time.monotonic() + patience
        pause = 0.1
        while True:
            try:
                result = getattr(self._file_system, method)(*arguments, **options)
            except FileNotFoundError as error:
                self._has_answered = True
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url) from error
            except Exception as error:
                cause = str(error).strip().partition("\n")[0] or type(error).__name__
                if _is_permanent(error):
                    raise StorageError(f"{url} was refused: {cause}") from error
                if time.monotonic() > deadline:
                    raise StorageError(f"{url} did not answer for {patience:g} seconds: {cause}") from error
                self._warn(f"{url} does not answer ({cause}). Retrying for up to {patience:g} seconds.")
            else:
                self._has_answered = True
                return result
            time.sleep(random.uniform(0.5, 1) * pause)  # Jitter keeps many readers from returning at once.
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _warn(self, message: str) -> None:
        if time.monotonic() - self._last_warning >= _SECONDS_BETWEEN_WARNINGS:
            self._last_warning = time.monotonic()
            logger.warning(message)


@functools.cache
def store_for(protocol: str) -> Store:
    return Store(protocol)


def _connect(protocol: str) -> Any:
    import fsspec

    options: dict[str, Any] = {}
    if protocol == "s3":
        ours = {"max_pool_connections": _MAX_CONNECTIONS, "retries": {"total_max_attempts": 1}}
        users = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        options["config_kwargs"] = ours | users
    try:
        # A remembered listing would hide what another process has written since.
        return fsspec.filesystem(protocol, use_listings_cache=False, skip_instance_cache=True, **options)
    except ImportError as error:
        raise StorageError(f"{protocol}:// paths need {DRIVERS[protocol]}") from error


def _is_permanent(error: Exception) -> bool:
    if isinstance(error, PermissionError | ValueError | TypeError):
        return True
    if isinstance(error, OSError) and error.errno in (errno.EINVAL, errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return True
    description = f"{type(error).__name__} {str(error)[:20]}"
    return any(word in description for word in _PERMANENT)
