"""Chooses among implementations of one computation by the platform being compiled for."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax

_PORTABLE = jax.make_user_context(default_value=False)  # Part of the key of JAX's caches.


def by_platform(*arrays: Any, default: Callable[..., Any], **implementations: Callable[..., Any]) -> Any:
    """`default` is in plain operations. `implementations` has others for "cpu", "cuda" or "tpu"."""
    if _PORTABLE.value:
        return default(*arrays)
    device = jax.sharding.get_abstract_mesh().abstract_device
    if device is not None:  # Tracing the other implementations would only take time.
        platform = "cuda" if device.platform == "gpu" else device.platform
        return implementations.get(platform, default)(*arrays)
    return jax.lax.platform_dependent(*arrays, default=default, **implementations)


@contextlib.contextmanager
def portable() -> Iterator[None]:
    """What is traced inside uses the plain implementations and unrounded matmuls.

    It then means the same to any StableHLO compiler, and has derivatives of every order on every platform.
    """
    with _PORTABLE(True), jax.default_matmul_precision("highest"):
        yield
