"""Chooses among forms of one computation by the platform being compiled for."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax

_PORTABLE = jax.make_user_context(default_value=False)  # Part of the key of JAX's caches.


def by_platform(*arrays: Any, default: Callable[..., Any], **forms: Callable[..., Any]) -> Any:
    """`default` is in plain operations. `forms` has others for "cpu", "cuda" or "tpu"."""
    if _PORTABLE.value:
        return default(*arrays)
    device = jax.sharding.get_abstract_mesh().abstract_device
    if device is not None and device.platform == "cpu":  # Tracing the other forms would only take time.
        return forms.get("cpu", default)(*arrays)
    return jax.lax.platform_dependent(*arrays, default=default, **forms)


def portable() -> contextlib.AbstractContextManager[None]:
    """What is traced inside uses only the plain forms, which any StableHLO compiler takes."""
    return _PORTABLE(True)
