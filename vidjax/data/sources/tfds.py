"""Prepared TensorFlow Datasets. Nothing is downloaded, and only the frames that a clip needs are decoded."""

import dataclasses
import functools
import logging
import os
import pathlib
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from vidjax.data.dataset import Dataset
from vidjax.data.examples import Example
from vidjax.data.kinds import READABLE, Kind
from vidjax.data.names import split_name
from vidjax.data.sources.location import Data
from vidjax.data.sources.rows import Row, assemble, class_table
from vidjax.data.sources.tfrecords import Record, index_records, protos
from vidjax.data.storage import Footage
from vidjax.errors import MediaError, UserError, listing, suggest
from vidjax.storage import (
    BucketPath,
    Path,
    as_path,
    download_folder,
    statuses_of,
)

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, slots=True)
class TfdsRecord(Record):
    """`channels` and `sample_rate` describe an audio feature; `channels` is 0 for a video or image."""

    feature: str
    channels: int = 0
    sample_rate: int | None = None

    def footage(self, path: str, fps: float) -> Footage:
        from vidjax.data.media.frames import Frames

        frames = self._feature(path).bytes_list.value
        return Frames(path, len(frames), frames.__getitem__, fps)

    def audio(self, path: str, sample_rate: int, start: float, duration: float | None) -> np.ndarray:
        from vidjax.data.media import read_audio
        from vidjax.data.media.frames import cut_sound

        if not self.channels:
            raise MediaError(f"{path}: no audio track")
        feature = self._feature(path)
        if feature.bytes_list.value:  # `lazy_decode` stores the audio file itself.
            return read_audio(
                feature.bytes_list.value[0],
                sample_rate=sample_rate,
                start=start,
                duration=duration,
                name=path,
            )
        samples = (
            np.array(feature.float_list.value)
            if feature.float_list.value
            else np.array(feature.int64_list.value) / 2**15
        )
        return cut_sound(
            samples.reshape(-1, self.channels).mean(axis=1),
            self.sample_rate or sample_rate,
            sample_rate,
            start,
            duration,
        )

    def kind(self, path: str) -> Kind:
        return "audio" if self.channels else "video"

    def _feature(self, path: str) -> Any:
        return protos().Example.FromString(self.data(path)).features.feature[self.feature]


def is_builder_directory(path: Path) -> bool:
    return path.is_dir() and (path / "dataset_info.json").exists() and (path / "features.json").exists()


def read_tfds(data: Data, kind: Kind | None) -> Dataset:
    from vidjax.data.tensorflow_import import import_tensorflow

    os.environ.setdefault("NO_GCE_CHECK", "true")
    import_tensorflow()
    import tensorflow_datasets as tfds

    info, shards = _read_metadata(tfds, data)
    if info.file_format not in (None, tfds.core.FileFormat.TFRECORD, tfds.core.FileFormat.ARRAY_RECORD):
        raise UserError(
            f"{data.location} is stored as {info.file_format.value}. Prepare it as tfrecord or array_record."
        )
    features = dict(_leaves(tfds, info.features))
    storage = _media_feature(tfds, features, data, kind)
    label, names = _label_feature(tfds, features, data)

    def labels(read: Callable[[int], bytes], length: int) -> list[str]:
        if label is None:
            return []
        feature = protos().Example.FromString(read(length)).features.feature[label]
        # TFDS writes -1 for an example with no label.
        return [str(number) for number in feature.int64_list.value if number >= 0] + [
            text.decode(errors="replace") for text in feature.bytes_list.value
        ]

    def rows() -> Iterator[Row]:
        for split, files in shards.items():
            present = statuses_of([str(file) for file in files])
            if absent := [file for file in files if str(file) not in present]:
                raise UserError(f"{data.location} is incomplete: {listing(absent, 2)} is missing.")
            for file, index in zip(files, index_records(files, f"tfds:{label}", labels), strict=True):
                for number, (offset, length, found) in enumerate(index):
                    named = tuple(names[int(item)] for item in found) if names else tuple(found)
                    yield Row(
                        f"{file}#{number}",
                        split_name(split),
                        Example(f"{file}#{number}", named, storage=storage(str(file), offset, length)),
                    )

    return assemble(data.location, rows(), class_table(data) or dict(enumerate(names)), data.label_offset)


def _read_metadata(tfds: Any, data: Data) -> tuple[Any, dict[str, list[Path]]]:
    """The `DatasetInfo`, and each split's files. For a bucket, TFDS is shown a local copy of the metadata."""
    name = data.location.removeprefix("tfds:")
    is_folder = is_builder_directory(as_path(name))
    data_dir = data.root or os.environ.get("TFDS_DATA_DIR")
    root = name if is_folder else data_dir
    with tempfile.TemporaryDirectory(prefix="vidjax-") as copy:
        local_root = root
        if root and isinstance(bucket := as_path(root), BucketPath):
            local_root = copy
            below = "" if is_folder else re.split("[/:]", name)[0]  # A data_dir holds other datasets too.
            _copy_metadata(bucket / below if below else bucket, pathlib.Path(copy, below))
        if is_folder:
            info = tfds.builder_from_directory(as_path(str(local_root))).info
        else:
            info = _find_builder(tfds, name, local_root, data).info
        shards = {
            split: [as_path(str(file).replace(copy, str(root), 1)) for file in about.filepaths]
            for split, about in info.splits.items()
        }
    return info, shards


def _copy_metadata(source: BucketPath, target: pathlib.Path) -> None:
    names = [name for name in source.files_below() if name.endswith((".json", ".txt"))]
    download_folder(source, target, names)


def _find_builder(tfds: Any, name: str, data_dir: str | None, data: Data) -> Any:
    try:
        return tfds.core.read_only_builder.builder_from_files(name, data_dir=data_dir)
    except (tfds.core.DatasetNotFoundError, ValueError) as error:
        place = data.root or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
        raise UserError(
            f"{name} has not been prepared in {place}. Run `tfds build {name}` first, or give its data_dir "
            "as --data-root. A dataset with configs may need one named, as in tfds:ucf101/ucf101_1."
        ) from error


def _leaves(tfds: Any, feature: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Features by the names that records store them under."""
    if isinstance(feature, tfds.features.FeaturesDict):
        for name, child in feature.items():
            yield from _leaves(tfds, child, f"{prefix}{name}/")
    else:
        yield prefix.rstrip("/"), feature


def _media_feature(
    tfds: Any, features: Mapping[str, Any], data: Data, kind: Kind | None
) -> Callable[[str, int, int], TfdsRecord]:
    def kind_of(feature: Any) -> str | None:
        if isinstance(feature, tfds.features.Sequence):  # `Video` is a sequence of images.
            return "video" if isinstance(feature.feature, tfds.features.Image) else None
        return (
            "image"
            if isinstance(feature, tfds.features.Image)
            else "audio"
            if isinstance(feature, tfds.features.Audio)
            else None
        )

    for option in READABLE[kind]:
        names = [name for name, feature in features.items() if kind_of(feature) == option]
        names = [option] if option in names else names
        if len(names) > 1:
            raise UserError(
                f"{data.location} has several {option} features ({listing(names)}), and none is called "
                f"{option}."
            )
        if names and option != "audio":
            return functools.partial(TfdsRecord, feature=names[0])
        if names:
            feature = features[names[0]]
            if feature.sample_rate is None and not feature.to_json_content().lazy_decode:
                logger.warning(
                    f"{data.location} does not record its sample rate, so the audio is taken to be at "
                    "inputs.sample_rate. Set that to the dataset's own rate."
                )
            channels = feature.shape[1] if len(feature.shape) > 1 else 1
            return functools.partial(
                TfdsRecord, feature=names[0], channels=channels, sample_rate=feature.sample_rate
            )
    raise UserError(
        f"{data.location} has no {' or '.join(READABLE[kind])} feature. It has: {listing(features, 20)}."
    )


def _label_feature(tfds: Any, features: Mapping[str, Any], data: Data) -> tuple[str | None, list[str]]:
    """The feature that holds the labels, and its class names if it has them."""
    inner = {
        name: feature.feature if isinstance(feature, tfds.features.Sequence) else feature
        for name, feature in features.items()
    }
    if data.label_column and data.label_column not in features:
        raise UserError(
            f"{data.location} has no feature {data.label_column!r}. {suggest(data.label_column, features)}"
        )
    classes = [name for name, feature in inner.items() if isinstance(feature, tfds.features.ClassLabel)]
    candidates = [data.label_column] if data.label_column else ["label"] if "label" in features else classes
    if len(candidates) > 1:
        raise UserError(
            f"{data.location} has several labels ({listing(candidates)}). Choose with --data-label-column."
        )
    return (
        (candidates[0], inner[candidates[0]].names if candidates[0] in classes else [])
        if candidates
        else (None, [])
    )
