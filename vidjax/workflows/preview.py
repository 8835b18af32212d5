"""Images of a model's input, made by the code that training and evaluation run."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from vidjax.data import Data, Dataset, Inputs
from vidjax.data.examples import describe_values
from vidjax.data.loading.stream import BrokenFiles, TrainingStream
from vidjax.data.workers import Workers
from vidjax.errors import MediaError, UserError
from vidjax.inference import drawing
from vidjax.storage import as_path
from vidjax.storage.outputs import check_output, writing_output
from vidjax.training.experiment import Experiment
from vidjax.training.job import open_training_data
from vidjax.training.step import augmented


def preview(config: ConfigDict, data: Data, output: str, *, split: str, step: int, count: int) -> None:
    path = as_path(output)
    experiment = Experiment.from_config(config)
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg", ".gif") or min(step, count) < 1:
        raise UserError(
            "--output must be a .png, .jpg or .gif file, and --step and --count must be positive."
        )
    check_output(path, command="preview")
    dataset = open_training_data(experiment, data)
    inputs = inputs_of(experiment)
    read = [example.path for example in dataset.for_evaluation("all") if example.file_name == path.name]
    if split == "train":
        drawn, captions = _training_batch(experiment, inputs, dataset, step, count)
    else:
        drawn, captions = _views(inputs, dataset, split, count)
    pixels = drawing.to_pixels(drawn)
    with writing_output(path, command="preview", inputs=read) as file:
        if path.suffix.lower() == ".gif":
            first, *rest = (drawing.sheet(frames, captions, columns=4) for frames in pixels.swapaxes(0, 1))
            milliseconds = max(20, 1000 * (inputs.sample_seconds or 3) / len(pixels[0]))
            first.save(file, save_all=True, append_images=rest, loop=0, duration=milliseconds)
        else:
            drawing.strips(pixels, captions).save(file)


def inputs_of(experiment: Experiment) -> Inputs:
    """A checkpoint can change the crop and the frame spacing. A shipped config already fits its own."""
    if experiment.init is None or not experiment.init.is_chosen("source"):
        return experiment.inputs.build()
    pretrained = experiment.convert(experiment.init, for_training=True)
    return pretrained.without_head("only the inputs are needed").describe(experiment.inputs, None, ()).inputs


def _training_batch(
    experiment: Experiment, inputs: Inputs, dataset: Dataset, step: int, count: int
) -> tuple[list[np.ndarray], list[str]]:
    examples = experiment.roster(dataset).train
    # Unlabelled data can be looked at before there is a task for it.
    task = experiment.task.build(class_names=dataset.class_names) if dataset.class_names else None
    names = task.output_names if task else ()
    broken = BrokenFiles(experiment.broken_file_budget(len(examples)))
    stream = TrainingStream(
        examples,
        inputs,
        task.target if task else lambda _: np.zeros(0, np.float32),
        experiment.seed,
        broken.budget,
        experiment.repeats,
        order=experiment.stream_order(task or experiment.task.factory, examples),  # type: ignore[arg-type]
    )
    samples = [
        stream.load((step - 1) * experiment.batch_size + row, Workers(1))
        for row in range(experiment.batch_size)
    ]
    for sample in samples:
        broken.add_all(sample.failures)
    batch = {
        "inputs": np.stack([sample.inputs for sample in samples]),
        "targets": np.stack([sample.target for sample in samples]),
    }
    augment = experiment.augment.build(class_names=names) if experiment.augment else None
    augment_batch = jax.jit(lambda batch: augmented(batch, inputs, augment, experiment.seed, step - 1))
    clips, targets = jax.device_get(augment_batch(batch))
    drawn = []
    captions = []
    for row, sample in enumerate(samples[:count]):
        target = targets[row]
        label = (
            describe_values(zip(names, target, strict=True)) if dataset.has_values else _label(target, names)
        )
        drawn.append(inputs.draw_sample(_row(clips, row), target))
        captions.append(f"{label}  ({sample.example.file_name})")
    return drawn, captions


def _views(inputs: Inputs, dataset: Dataset, split: str, count: int) -> tuple[list[np.ndarray], list[str]]:
    """Every view of the first examples."""
    if split == "val" and not dataset.has_validation:
        _, examples = dataset.train_and_validation()
    else:
        examples = dataset.for_evaluation(split)
    if not examples:
        raise UserError(f"{dataset.location} has no example in its {split} split.")
    views = []
    captions = []
    shown = examples[: math.ceil(count / inputs.num_views)]
    for example, result in zip(shown, Workers().map(inputs.views, shown), strict=True):
        if isinstance(result, MediaError):
            raise result
        views += list(result)
        label = describe_values(example.values) or " + ".join(example.labels) or "no label"
        captions += [f"{label}  ({example.file_name}, view {view + 1})" for view in range(len(result))]
    values = jax.device_get(inputs.to_float(jax.numpy.stack(views[:count])))
    return [inputs.draw(_row(values, row)) for row in range(len(views[:count]))], captions


def _row(batch: Any, row: int) -> Any:
    return jax.tree.map(operator.itemgetter(row), batch)


def _label(target: np.ndarray, names: Sequence[str]) -> str:
    if target.ndim > 1:
        return "image, overlay and mask"
    columns = [column for column in np.argsort(-target, kind="stable") if target[column] >= 0.005]
    parts = (
        names[column] if target[column] > 0.995 else f"{target[column]:.2f} {names[column]}"
        for column in columns
    )
    return " + ".join(parts) or "no label"
