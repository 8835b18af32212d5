import dataclasses
import os

import numpy as np
import pytest

from tests.batches import training_batches
from vidjax import UserError
from vidjax.data import Example, MediaError, VideoClips
from vidjax.data.loading.stream import BrokenFiles, TrainingStream
from vidjax.data.workers import Workers


class Draws(VideoClips):
    """Stands in for decoding: a sample is noise from its generator."""

    def sample(self, example, rng):
        if "broken" in example.path:
            raise MediaError(f"{example.path}: cut short")
        return rng.integers(256, size=self.shape, dtype=np.uint8)


def stream(count=7, broken=(), seed=0, budget=3):
    examples = [
        Example(f"{'broken' * (index in broken)}{index}.mp4", (str(index),)) for index in range(count)
    ]
    return TrainingStream(
        examples,
        Draws(num_frames=1, crop_size=2),
        lambda example: np.float32(example.labels),
        seed,
        budget,
        order="shuffled",
    )


def batches(stream, steps, rows=range(4), workers=None):
    broken = BrokenFiles(stream.max_broken_files)
    found = list(
        training_batches(
            stream, steps=steps, batch_size=4, rows=rows, workers=workers or Workers(2), broken=broken
        )
    )
    return np.stack([batch["inputs"] for batch in found]), np.stack(
        [batch["targets"][:, 0] for batch in found]
    )


def test_each_epoch_shows_each_example_once_in_a_new_order():
    epochs = batches(stream(), range(7))[1].reshape(4, 7)
    assert np.array_equal(np.sort(epochs), np.tile(np.arange(7), (4, 1)))
    assert len({tuple(epoch) for epoch in epochs}) == 4


def test_a_batch_depends_only_on_the_seed_and_the_step():
    whole = batches(stream(broken=[2]), range(6))
    part = batches(stream(broken=[2]), range(3, 6), rows=[2, 3], workers=Workers(1, processes=True))
    assert np.array_equal(whole[0][3:, 2:], part[0])
    assert np.array_equal(whole[1][3:, 2:], part[1])
    assert not np.array_equal(whole[0], batches(dataclasses.replace(stream(broken=[2]), seed=1), range(6))[0])
    assert len({sample.tobytes() for batch in whole[0] for sample in batch}) == 24


def test_a_broken_file_is_replaced_with_its_label_and_named_once(caplog):
    assert 2 not in batches(stream(broken=[2]), range(7))[1]
    assert caplog.text.count("broken2.mp4") == 1


@pytest.mark.parametrize("count", [2, 7])
def test_too_many_broken_files_stop_the_run_with_the_list(count):
    with pytest.raises(UserError, match=r"(?s)Too many.*broken\d.mp4: cut short.*broken\d.mp4"):
        batches(stream(count, broken=range(4)), range(7))


def test_a_worker_that_crashes_costs_one_example_and_is_replaced():
    results = list(
        Workers(2, processes=True).map(
            lambda size: np.arange(size) if size else os._exit(1), [3, 0, 10**6, 1, 2]
        )
    )
    assert "the decoder crashed" in str(results.pop(1))
    assert [result.sum() for result in results] == [3, 499999500000, 0, 1]


def test_repeated_augmentation_shows_each_example_twice_in_a_batch_with_other_draws():
    inputs, targets = batches(dataclasses.replace(stream(8), repeats=2), range(4))
    assert np.array_equal(targets[:, ::2], targets[:, 1::2])
    assert sorted(targets[:, ::2].ravel()) == list(range(8))
    assert not np.array_equal(inputs[:, ::2], inputs[:, 1::2])


@pytest.mark.parametrize("count", [*range(1, 42), 97, 1500])
def test_spaced_epochs_are_whole_and_keep_an_examples_turns_apart(count):
    spaced = dataclasses.replace(stream(count, seed=count), order="spaced")
    for first_epoch in (0, 10**6):
        positions = range(first_epoch * count, (first_epoch + 12) * count)
        epochs = np.reshape([spaced.index_at(position) for position in positions], (12, count))
        assert np.array_equal(np.sort(epochs), np.tile(np.arange(count), (12, 1)))
        gaps = count + np.diff(np.argsort(epochs), axis=0)
        assert gaps.min() >= 0.8 * count


@pytest.mark.parametrize(("count", "batch_size"), [(7, 2), (20, 4), (100, 16), (300, 16)])
def test_spaced_epochs_bring_nearly_every_pair_into_a_batch(count, batch_size):
    spaced = dataclasses.replace(stream(count), order="spaced")
    indices = [spaced.index_at(position) for position in range(200 * count)]
    has_met = np.eye(count, dtype=bool)
    for batch in np.reshape(indices, (-1, batch_size)):
        has_met[np.ix_(batch, batch)] = True
    assert has_met.mean() > 0.95


def test_a_row_has_the_recording_of_the_file_that_stood_in():
    recordings = np.array([0, 0, 1, 2, 2, 3, 4])
    numbered = dataclasses.replace(stream(broken=[2]), recordings=recordings)
    options = {"batch_size": 4, "rows": [2, 3], "workers": Workers(1), "broken": BrokenFiles(3)}
    for batch in training_batches(numbered, steps=range(7), **options):
        assert np.array_equal(batch["recordings"], recordings[batch["targets"][:, 0].astype(int)])


def test_balanced_sampling_shows_classes_alike_and_each_example_in_turn():
    labels = [0] * 12 + [1] * 3 + [2]
    examples = [
        Example(f"{'broken' * (index == 12)}{index}", (str(label),)) for index, label in enumerate(labels)
    ]
    balanced = dataclasses.replace(stream(), examples=examples, order="balanced")
    assert np.bincount([balanced.index_at(position) for position in range(36)]).tolist() == [1] * 12 + [
        4
    ] * 3 + [12]
    inputs, targets = batches(balanced, range(9))
    assert np.bincount(targets.astype(int).ravel()).tolist() == [12, 12, 12]
    assert np.array_equal(batches(dataclasses.replace(balanced), range(5, 9))[0], inputs[5:])
