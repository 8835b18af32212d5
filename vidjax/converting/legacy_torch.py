"""Reads the files that `torch.save` wrote before PyTorch 1.6, as many public checkpoints are.

PyTorch now opens them only by running whatever code they name. This reader calls nothing that a file names.

The file is five pickles: a magic number, a protocol, facts about the machine, the saved object, and the keys
of its storages. Then comes each storage, as an int64 count and its values, all little-endian.
"""

import collections
import math
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import jax.numpy as jnp
import numpy as np

_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_STORAGE_TYPES: dict[str, Any] = {
    "torch.DoubleStorage": np.float64,
    "torch.FloatStorage": np.float32,
    "torch.HalfStorage": np.float16,
    "torch.BFloat16Storage": jnp.bfloat16,
    "torch.LongStorage": np.int64,
    "torch.IntStorage": np.int32,
    "torch.ShortStorage": np.int16,
    "torch.CharStorage": np.int8,
    "torch.ByteStorage": np.uint8,
    "torch.BoolStorage": np.bool_,
}
# What training scripts save beside their weights: flags, scores and the state of schedules.
_PASSED_OVER = {
    *("argparse.Namespace", "collections.Counter", "__builtin__.set", "_codecs.encode"),
    *("torch.Size", "torch.device", "numpy.dtype", "numpy.ndarray"),
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
}


def read_legacy_torch(path: Path) -> Mapping[str, Any]:
    """The saved dictionary, with float32 arrays for its tensors."""
    with path.open("rb") as file:
        storages: dict[str, np.ndarray] = {}

        def next_pickle() -> Any:
            return _Unpickler(file, storages, max_bytes=path.stat().st_size).load()

        if next_pickle() != _MAGIC_NUMBER:
            raise ValueError("it is a pickle that torch.save did not write")
        _protocol, _machine, content, keys = (next_pickle() for _ in range(4))
        if sorted(keys) != sorted(storages):
            raise ValueError("its list of storages does not match its tensors")
        for key in keys:
            storage = storages[key]
            count = int.from_bytes(file.read(8), "little")
            if count != len(storage) or file.readinto(storage.view(np.uint8)) != storage.nbytes:
                raise ValueError("a tensor's values are missing")
    return _with_float32_arrays(content)


class _Unpickler(pickle.Unpickler):
    """Tensors become views of `storages`, which are filled afterwards."""

    def __init__(self, file: IO[bytes], storages: dict[str, np.ndarray], *, max_bytes: int):
        super().__init__(file, encoding="latin1")  # For the strings of Python 2.
        self._storages = storages
        self._bytes_left = max_bytes

    def find_class(self, module: str, name: str) -> Any:
        """A pickle can set attributes on what this returns, so no function or class is shared."""
        full_name = f"{module}.{name}"
        if full_name == "collections.OrderedDict":
            return collections.OrderedDict
        if full_name in _STORAGE_TYPES:
            return full_name
        if full_name in ("torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2"):
            return lambda *arguments: _view(*arguments[:4])
        if full_name == "torch._utils._rebuild_parameter":
            return lambda tensor, *_: tensor
        if full_name in _PASSED_OVER:
            return type(name, (), dict.fromkeys(("__init__", "__setstate__"), lambda *_: None))
        raise pickle.UnpicklingError(f"GLOBAL {full_name}")  # As PyTorch words it.

    def persistent_load(self, identifier: Any) -> np.ndarray:
        _, storage_type, key, _device, count, part = identifier
        if key not in self._storages:
            dtype = np.dtype(_STORAGE_TYPES[storage_type])
            self._bytes_left -= count * dtype.itemsize
            if self._bytes_left < 0:
                raise ValueError("its tensors are larger than the file")
            self._storages[key] = np.empty(count, dtype)
        if part is None:
            return self._storages[key]
        _, start, length = part
        return self._storages[key][start : start + length]


def _view(storage: np.ndarray, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray:
    """PyTorch counts in values, and NumPy in bytes. NumPy refuses a view that leaves its buffer."""
    if not math.prod(shape):
        return np.empty(shape, storage.dtype)
    size = storage.itemsize
    return np.ndarray(
        shape, storage.dtype, storage.view(np.uint8), offset * size, [size * each for each in strides]
    )


def _with_float32_arrays(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_float32_arrays(item) for key, item in value.items()}
    return value.astype(np.float32, copy=False) if isinstance(value, np.ndarray) else value
