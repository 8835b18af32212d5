"""Runs the implementations that a GPU would get, wherever they are plain JAX."""

import contextlib
from unittest import mock

from vidjax.layers.kernels import platforms


@contextlib.contextmanager
def choosing_for_gpus():
    """What is traced inside picks a GPU's implementations. It still runs here."""
    with mock.patch.object(platforms, "_platform_of_mesh", lambda: "cuda"):
        yield
