"""The loaders of `benchmarks.loading`. Each imports its library only in the environment that has it."""

import contextlib
import importlib.metadata
import io
import itertools
import os
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import serve

_NUM_CHECKED_CLIPS = 8
type Clip = dict[str, Any]  # Its "example", "frames", "box" and "size".
# Takes the clips to load, and yields each as uint8 [T, H, W, 3].
type Loader = Callable[[list[Clip]], Iterable[np.ndarray]]


def vidjax(location: str) -> Loader:
    from vidjax.data import Data
    from vidjax.data.media import index
    from vidjax.data.sources import open_dataset

    examples = open_dataset(Data(location), "video").for_evaluation("all")

    def load(clip: Clip) -> np.ndarray:
        index.INDEXES.clear()  # As in a dataset too large for the cache.
        example = examples[clip["example"]]
        with contextlib.closing(example.storage.footage(example.path, 25)) as video:
            return video.read(np.array(clip["frames"]), box=tuple(clip["box"]), size=tuple(clip["size"]))

    return lambda clips: map(load, clips)


def vidjax_training(location: str, config: str, num_epochs: int) -> Loader:
    """As a run of that config loads, starting from an empty cache. A clip's number seeds its draws."""
    from vidjax.config import load_config
    from vidjax.data.inputs.copies import with_copies
    from vidjax.data.media import index
    from vidjax.data.sources import open_dataset
    from vidjax.training.experiment import Experiment

    inputs = Experiment.from_config(load_config(config)).inputs.build()
    dataset = open_dataset(location, "video")

    def load_all(clips: list[Clip]) -> Iterable[np.ndarray]:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["XDG_CACHE_HOME"] = cache
            examples = dataset.for_evaluation("all")
            examples, _ = with_copies(dataset, inputs, examples, (), num_epochs=num_epochs, num_validations=0)
            for number, clip in enumerate(clips):
                index.INDEXES.clear()  # As if each clip went to another worker process.
                yield inputs.sample(examples[clip["example"]], np.random.default_rng(number))

    return load_all


def torch_loader(name: str, paths: list[str]) -> Loader:
    import torch
    import torchcodec
    from torchvision.transforms.v2 import functional

    torch.set_num_threads(1)

    def decode(clip: Clip, **options: Any) -> Any:
        decoder = torchcodec.decoders.VideoDecoder(
            paths[clip["example"]], seek_mode="approximate", num_ffmpeg_threads=1, **options
        )
        return decoder.get_frames_at(clip["frames"]).data

    def load(clip: Clip) -> np.ndarray:
        top, left, height, width = clip["box"]
        size = clip["size"]
        if name == "decord":
            import decord

            frames = (
                decord.VideoReader(paths[clip["example"]], num_threads=1).get_batch(clip["frames"]).asnumpy()
            )
            frames = torch.from_numpy(frames).permute(0, 3, 1, 2)
        elif name == "torchcodec":
            frames = decode(clip)
        else:

            class Crop(torchcodec.transforms.CenterCrop):
                """The library's own crops choose their corner, and all sides must cut the same box."""

                def _make_transform_spec(self, input_dims: object) -> str:
                    return f"crop, {height}, {width}, {left}, {top}"

            return (
                decode(clip, transforms=[Crop((height, width)), torchcodec.transforms.Resize(size)])
                .permute(0, 2, 3, 1)
                .numpy()
            )
        return functional.resized_crop(frames, top, left, height, width, size).permute(0, 2, 3, 1).numpy()

    return lambda clips: map(load, clips)


def jpeg_records(paths: list[str], folder: Path, size: list[int]) -> Loader:
    """DMVR's format at JPEG quality 90. Only the clip's frames are decoded, and only inside the box."""
    from PIL import Image

    from vidjax.data import read_video
    from vidjax.data.tensorflow_import import import_tensorflow

    tf = import_tensorflow()
    folder.mkdir()
    for number, path in enumerate(paths):
        record = tf.train.SequenceExample()
        for frame in read_video(path):
            Image.fromarray(frame).save(file := io.BytesIO(), "JPEG", quality=90)
            record.feature_lists.feature_list["image/encoded"].feature.add().bytes_list.value.append(
                file.getvalue()
            )
        with tf.io.TFRecordWriter(str(folder / str(number))) as writer:
            writer.write(record.SerializeToString())

    def load(record: Any, frames: Any, box: Any) -> Any:
        features = {"image/encoded": tf.io.FixedLenSequenceFeature((), tf.string)}
        encoded = tf.gather(
            tf.io.parse_single_sequence_example(record, sequence_features=features)[1]["image/encoded"],
            frames,
        )
        pixels = tf.map_fn(
            lambda data: tf.image.decode_and_crop_jpeg(data, box, 3), encoded, fn_output_signature=tf.uint8
        )
        return tf.cast(tf.image.resize(pixels, size), tf.uint8)

    datasets: dict[int, Any] = {}  # Built once, so that tracing is not timed.

    def load_all(clips: list[Clip]) -> Iterable[np.ndarray]:
        if id(clips) not in datasets:
            records = tf.data.TFRecordDataset([str(folder / str(clip["example"])) for clip in clips])
            frames, boxes = (
                tf.data.Dataset.from_tensor_slices([clip[field] for clip in clips])
                for field in ("frames", "box")
            )
            datasets[id(clips)] = tf.data.Dataset.zip(records, frames, boxes).map(load)
        return datasets[id(clips)].as_numpy_iterator()

    return load_all


class LoadingSide:
    def __init__(self) -> None:
        self._jobs: dict[str, tuple[Loader, list[Clip]]] = {}

    def add(self, label: str, loader: str, source: Any, clips: list[Clip], **options: Any) -> Any:
        """Warms the loader up, and returns a coarse image of the last frame of the first clips."""
        if loader == "vidjax":
            load = vidjax(source)
        elif loader == "vidjax training":
            load = vidjax_training(source, **options)
        elif loader == "jpeg":
            load = jpeg_records(source, Path(options["records"]), clips[0]["size"])
        else:
            load = torch_loader(loader, source)
        self._jobs[label] = (load, clips)
        height, width = clips[0]["size"]
        return [
            pixels[-1].reshape(4, height // 4, 4, width // 4, 3).mean(axis=(1, 3, 4)).tolist()
            for pixels in itertools.islice(load(clips), _NUM_CHECKED_CLIPS)
        ]

    def measure(self, label: str) -> float:
        """Clips for each second of CPU time, the kernel's included."""
        load, clips = self._jobs[label]
        began = time.process_time()
        return sum(1 for _ in load(clips)) / (time.process_time() - began)

    def versions(self) -> str:
        wanted = ("av", "tensorflow", "tensorflow_cpu", "torchcodec", "torchvision", "decord")
        return ", ".join(
            f"{item.name} {item.version}"
            for item in importlib.metadata.distributions()
            if item.name in wanted
        )


if __name__ == "__main__":
    serve(LoadingSide())
