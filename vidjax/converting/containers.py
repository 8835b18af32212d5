"""Reads the tensors in another project's checkpoint. What they mean is the model packages' business."""

import argparse
import contextlib
import dataclasses
import json
import pickle
import re
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import flax.serialization
import flax.traverse_util
import jax.numpy as jnp
import numpy as np
import safetensors

from vidjax import storage
from vidjax.converting.legacy_torch import read_legacy_torch
from vidjax.data.names import natural_order
from vidjax.errors import UserError, listing
from vidjax.storage.hub import WEIGHT_SUFFIXES, Repository

Tensors = dict[str, np.ndarray]

_HUB_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_USUAL_FILES = (*_HUB_FILES, "checkpoint")
_TENSORFLOW_PART = r"\.(index|data-\d+-of-\d+)$"


@dataclasses.dataclass(frozen=True)
class Container:
    """Nested keys are joined by "/". The two configs are those beside the file, and empty if absent."""

    name: str
    tensors: Tensors
    config: dict[str, Any]
    preprocessor: dict[str, Any]


def read_container(source: storage.PathLike) -> Container:
    """Takes a file, a folder or a Hugging Face Hub name, and recognises the format from the content."""
    name = storage.path_text(source)
    path = storage.as_path(name)
    if not path.exists():
        index = path.with_name(f"{path.name}.index")  # TensorFlow names a checkpoint by a prefix.
        path = index if index.exists() else _download(name)
    if path.is_dir():
        path = _weights_file(path)  # type: ignore[type-var]
    config = _read_json(path.with_name("config.json"))
    # A model that takes text too may keep its image processor's settings inside its whole processor's.
    nested = _read_json(path.with_name("processor_config.json")).get("image_processor")
    preprocessor = nested or _read_json(path.with_name("preprocessor_config.json"))
    with _on_this_machine(path) as local:
        return Container(name, _read_tensors(local), config, preprocessor)


@contextlib.contextmanager
def _on_this_machine(path: storage.Path) -> Iterator[Path]:
    """A weights file in a bucket is downloaded with its parts, since each format's library wants a disk."""
    if isinstance(path, Path):
        yield path
        return
    names = [path.name, *_shards(path)]
    if (prefix := re.sub(_TENSORFLOW_PART, "", path.name)) != path.name:
        names = [name for name in path.parent.children() if re.sub(_TENSORFLOW_PART, "", name) == prefix]
    with tempfile.TemporaryDirectory(prefix="vidjax-") as folder:
        storage.download_folder(path.parent, Path(folder), names)
        try:
            yield Path(folder, path.name)
        except UserError as error:
            raise UserError(str(error).replace(folder, str(path.parent))) from error


def _download(name: str) -> Path:
    repository = Repository(name)
    if not repository.is_plausible:
        raise UserError(f"The checkpoint {name} does not exist.")
    config = repository.fetch("config.json")
    weights = config and next(filter(None, map(repository.fetch, _HUB_FILES)), None)
    if config is None or weights is None:
        raise repository.not_found("checkpoint")
    if "model_type" in _read_json(config):
        repository.fetch("preprocessor_config.json")
    if "vision_config" in _read_json(config):
        repository.fetch("processor_config.json")
    for shard in _shards(weights):
        repository.fetch(shard)
    return weights


def _weights_file[FilePath: (Path, storage.BucketPath)](folder: FilePath) -> FilePath:
    visible = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    if indexes := [path for path in visible if path.suffix == ".index"]:
        # Beside them, TensorFlow's `checkpoint` is only a list.
        return max(indexes, key=lambda path: natural_order(path.name))
    for name in _USUAL_FILES:
        if (folder / name).is_file():
            return folder / name
    files = [path for path in visible if path.is_file()]
    if numbered := [path for path in files if re.fullmatch(r"checkpoint_\d+", path.name)]:
        return max(numbered, key=lambda path: int(path.name.partition("_")[2]))
    candidates = [path for path in files if path.suffix in WEIGHT_SUFFIXES]
    if len(candidates) != 1:
        found = f"several ({listing(path.name for path in candidates)}): name one" if candidates else "none"
        raise UserError(f"{folder} should hold one file of weights, but it holds {found}.")
    return candidates[0]


def _shards(path: storage.Path) -> list[str]:
    """The files that an index of shards names. Any other file has none."""
    if not path.name.endswith(".index.json"):
        return []
    return sorted({Path(file).name for file in _read_json(path).get("weight_map", {}).values()})


def _read_json(path: storage.Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from error
    return content if isinstance(content, dict) else {}


def _read_tensors(path: Path) -> Tensors:
    if shards := _shards(path):
        if missing := [shard for shard in shards if not path.with_name(shard).is_file()]:
            raise UserError(f"{path} names shards that are not beside it: {listing(missing)}.")
        tensors: Tensors = {}
        for shard in shards:
            tensors |= _read_tensors(path.with_name(shard))
        return tensors
    kind, read = _recognise(path)
    try:
        flat = flax.traverse_util.flatten_dict(read(path))
    except UserError:
        raise
    except Exception as error:  # Each library has exceptions of its own for a damaged file.
        if isinstance(error, pickle.UnpicklingError) and (refused := re.search(r"GLOBAL (\S+)", str(error))):
            raise UserError(
                f"{path} holds a Python object ({refused[1]}), and loading those can run code. "
                "Save its weights alone, with torch.save(state_dict, path) or as safetensors."
            ) from error
        cause = str(error).partition("\n")[0][:200]
        raise UserError(
            f"{path} starts like {kind} but cannot be read; it may be cut short ({cause})."
        ) from error
    return {
        "/".join(map(str, key)): _as_float32(value)
        for key, value in flat.items()
        if isinstance(value, np.ndarray)
    }


def _recognise(path: Path) -> tuple[str, Callable[[Path], Mapping[str, Any]]]:
    with path.open("rb") as file:
        start = file.read(64)
    if re.search(_TENSORFLOW_PART, path.name):
        return "a TensorFlow checkpoint", _read_tensorflow
    if start.startswith(b"\x1f\x8b"):
        return "a .tar.gz archive", _read_tar
    if start[8:9] == b"{" and start[4:8] == bytes(4):
        return "a safetensors file", _read_safetensors
    if start.startswith(b"PK"):
        return "a NumPy or PyTorch archive", _read_archive
    if start[:1] == b"\x80":
        return "a PyTorch file", read_legacy_torch
    if b"\x81" <= start[:1] <= b"\x8f" or start[:1] == b"\xde":  # A msgpack map.
        return "a Flax checkpoint", lambda path: flax.serialization.msgpack_restore(path.read_bytes())
    if start.startswith(b"version https://git-lfs"):
        raise UserError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull` in its folder.")
    raise UserError(
        f"{path} is not a checkpoint: it is not safetensors, npz, Flax msgpack, PyTorch or TensorFlow."
    )


def _read_safetensors(path: Path) -> Tensors:
    with safetensors.safe_open(path, framework="numpy") as file:
        return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


def _read_archive(path: Path) -> Mapping[str, Any]:
    with zipfile.ZipFile(path) as archive:
        is_numpy = all(name.endswith(".npy") for name in archive.namelist())
    if not is_numpy:
        return _read_torch(path)
    with np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)


def _read_tar(path: Path) -> Tensors:
    with tempfile.TemporaryDirectory() as folder, tarfile.open(path) as archive:
        for member in archive:
            if member.isfile() and (content := archive.extractfile(member)):
                with Path(folder, Path(member.name).name).open("wb") as file:
                    shutil.copyfileobj(content, file)
        return _read_tensors(_weights_file(Path(folder)))


def _read_tensorflow(path: Path) -> Tensors:
    from vidjax.data.tensorflow_import import import_tensorflow

    reader = import_tensorflow().train.load_checkpoint(re.sub(_TENSORFLOW_PART, "", str(path)))
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


def _read_torch(path: Path) -> Mapping[str, Any]:
    try:
        import torch
    except ImportError:
        raise UserError(
            f"{path} is a PyTorch file, and reading it needs PyTorch: pip install torch"
        ) from None

    def to_numpy(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: to_numpy(item) for key, item in value.items()}
        return value.detach().float().numpy() if isinstance(value, torch.Tensor) else value

    with torch.serialization.safe_globals(_plain_data_types()):
        return to_numpy(torch.load(path, map_location="cpu", weights_only=True))


def _plain_data_types() -> list[Any]:
    """What training scripts save beside their weights: their flags, and scores as NumPy numbers or arrays."""
    allowed: list[Any] = [argparse.Namespace, np.ndarray, np.dtype]
    # Numbers only: an array of Python objects could hold anything.
    allowed += {type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]}
    make_scalar = np.float64(0).__reduce__()[0]
    make_array = np.zeros(0).__reduce__()[0]
    for module in ("numpy.core.multiarray", "numpy._core.multiarray"):  # Before and since NumPy 2.
        allowed += [(make_scalar, f"{module}.scalar"), (make_array, f"{module}._reconstruct")]
    return allowed


def _as_float32(array: np.ndarray) -> np.ndarray:
    if array.dtype == np.dtype("V2"):  # npz has no name for bfloat16.
        array = array.view(jnp.bfloat16)
    return array.astype(np.float32, copy=False) if jnp.issubdtype(array.dtype, jnp.floating) else array
