"""The tests' own compilation cache and options."""

import os

import jax
import pytest
from jax._src.compilation_cache import compress_executable

from tests.compilation import exchange_programs


def test_only_whole_entries_pass_between_workers(tmp_path):
    first, second, shared = (tmp_path / name for name in ("first", "second", "shared"))
    first.mkdir()
    second.mkdir()
    entry = compress_executable(bytes(range(256)) * 100)
    for name, content in {"whole": entry, "cut": entry[:-1], "empty": b""}.items():
        (first / f"{name}-cache").write_bytes(content)
    exchange_programs(first, shared)
    exchange_programs(second, shared)
    for folder in (first, second, shared):
        assert {path.name: path.read_bytes() for path in folder.iterdir()} == {"whole-cache": entry}


@pytest.mark.optimised
def test_a_test_can_ask_for_xlas_defaults():
    options = jax._src.compiler.get_compile_options(1, 1)
    assert "xla_backend_optimization_level" not in dict(options.env_option_overrides)
    assert "xla_backend_optimization_level" not in os.environ.get("XLA_FLAGS", "")
