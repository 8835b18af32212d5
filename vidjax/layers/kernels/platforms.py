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
    if platform := _platform_of_mesh():  # Tracing the other implementations would only take time.
        return implementations.get(platform, default)(*arrays)
    return jax.lax.platform_dependent(*arrays, default=default, **implementations)


def expected_platform() -> str | None:
    """The mesh's platform or else JAX's default one, as `by_platform` names it. None inside `portable`.

    The program may yet run elsewhere, so choose by this only among implementations that run everywhere.
    """
    if _PORTABLE.value:
        return None
    return _platform_of_mesh() or _platform_name(jax.default_backend())


def _platform_of_mesh() -> str | None:
    device = jax.sharding.get_abstract_mesh().abstract_device
    return None if device is None else _platform_name(device.platform)


def _platform_name(backend: str) -> str:
    return "cuda" if backend == "gpu" else backend


@contextlib.contextmanager
def portable() -> Iterator[None]:
    """What is traced inside uses the plain implementations and unrounded matmuls.

    It then means the same to any StableHLO compiler, and has derivatives of every order on every platform.
    """
    with _PORTABLE(True), jax.default_matmul_precision("highest"):
        yield
