"""What the tests of the CUDA compiler share."""

import importlib.util

import pytest

HAS_COMPILER = any(importlib.util.find_spec(f"jax_cuda{version}_plugin") for version in (12, 13))
needs_compiler = pytest.mark.skipif(not HAS_COMPILER, reason="`make test-compile` installs the CUDA compiler")
