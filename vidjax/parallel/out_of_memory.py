"""Turns a device's running out of memory into one message."""

import contextlib
import re
from collections.abc import Callable, Iterator

import jax

from vidjax.errors import UserError

# The status alone is not enough: a full disk under a checkpoint has the same one.
_EXHAUSTED = re.compile(r"out of memory|RESOURCE_EXHAUSTED.*allocat", re.IGNORECASE)


@contextlib.contextmanager
def explaining_exhaustion(advice: Callable[[], str]) -> Iterator[None]:
    """Raises a `UserError` that ends with `advice()` in place of XLA's failure to allocate."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:  # JAX's dispatch raises either.
        if isinstance(error, UserError) or not _EXHAUSTED.search(str(error)):
            raise
        raise UserError(f"The device ran out of memory. {advice()}") from error
