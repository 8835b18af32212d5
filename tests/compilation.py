"""Makes compilation, which is most of a test's time, cheap: less of it is optimised, and less is repeated."""

import contextlib
import os
import shutil
import uuid
from pathlib import Path

import jax
from jax._src import compilation_cache, compiler

# XLA's own passes stay as they are. These only change how the machine code of each kernel is made.
FAST_OPTIONS = {"xla_backend_optimization_level": 0, "xla_cpu_parallel_codegen_split_count": 1}


class Optimisation:
    """Switches this process, and those that it starts, between XLA's defaults and `FAST_OPTIONS`."""

    def __init__(self):
        self.is_fast = False
        self._user_flags = os.environ.get("XLA_FLAGS", "")
        self._options = FAST_OPTIONS if jax.default_backend() == "cpu" else {}

        # XLA reads XLA_FLAGS once, and JAX has no public way to give options to every later compilation.
        get_compile_options = compiler.get_compile_options

        def with_fast_options(*arguments, env_options_overrides=None, **keywords):
            if self.is_fast:
                env_options_overrides = self._options | dict(env_options_overrides or {})
            return get_compile_options(*arguments, env_options_overrides=env_options_overrides, **keywords)

        compiler.get_compile_options = with_fast_options

    def switch(self, *, fast):
        if fast == self.is_fast:
            return
        self.is_fast = fast
        jax.clear_caches()  # They do not tell the two kinds of program apart. The cache on disk does.
        flags = [f"--{name}={value}" for name, value in self._options.items()] if fast else []
        os.environ["XLA_FLAGS"] = " ".join([*flags, self._user_flags]).strip()

    @contextlib.contextmanager
    def switched(self, *, fast):
        was_fast = self.is_fast
        self.switch(fast=fast)
        try:
            yield
        finally:
            self.switch(fast=was_fast)


def exchange_programs(private: Path, shared: Path):
    """Gives each of two compilation caches the other's entries. Nothing may be writing to `private`.

    JAX writes an entry in place and never replaces it. In a cache that it shared, a reader could meet half an
    entry, and a killed writer would leave one for good. So JAX only sees `private`, and whole entries reach
    `shared` by a rename.
    """
    shared.mkdir(parents=True, exist_ok=True)
    ours = _entries(private)
    theirs = _entries(shared)
    for name in theirs - ours:
        (private / name).symlink_to(shared / name)
    for name in ours - theirs:
        if _is_whole(private / name):
            draft = shutil.copyfile(private / name, shared / f"{uuid.uuid4().hex}.draft")
            draft.replace(shared / name)
        else:
            (private / name).unlink()


def _entries(folder):
    return {path.name for path in folder.iterdir() if path.name.endswith("-cache")}


def _is_whole(entry):
    try:
        return bool(compilation_cache.decompress_executable(entry.read_bytes()))
    except Exception:  # Each of JAX's three compression libraries has its own error.
        return False
