"""Video models in JAX. `vidjax.train` trains one, and `vidjax.load` opens a run or a saved model."""

import importlib
from typing import TYPE_CHECKING, Any

from vidjax.errors import UserError

if TYPE_CHECKING:
    from vidjax.inference.model import Model, load
    from vidjax.workflows.python_api import train

__all__ = ["Model", "UserError", "load", "train"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `vidjax --help` does not wait for JAX.
    if name in ("Model", "load"):
        return getattr(importlib.import_module("vidjax.inference.model"), name)
    if name == "train":
        return importlib.import_module("vidjax.workflows.python_api").train
    if name in ("config", "data"):
        return importlib.import_module(f"vidjax.{name}")
    raise AttributeError(f"module 'vidjax' has no attribute {name!r}")
