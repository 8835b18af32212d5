"""Batches in shared memory: their values, their lifetime, and their way to the device."""

import contextlib
import dataclasses
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import jax
import numpy as np
import pytest

from tests.batches import training_batches
from tests.processes import wait_until_ended
from vidjax import UserError
from vidjax.data import Example, MediaError
from vidjax.data.inputs.base import Inputs
from vidjax.data.loading.batches import BatchLoader
from vidjax.data.loading.stream import BrokenFiles, TrainingStream
from vidjax.data.loading.transfer import DeviceBatches
from vidjax.data.loading.views import load_views
from vidjax.data.workers import Workers
from vidjax.parallel import sharding
from vidjax.parallel.shared_memory import SharedMemory

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def make_stream(names=range(7), **settings):
    class Noise(Inputs):
        """Defined here so that workers get it by value, and need not import JAX with this module."""

        kind = "video"
        shape = (5, 3)
        num_views = 3

        def sample(self, example, rng):
            values = rng.integers(256, size=self.shape, dtype=np.uint8)
            if example.path == "crashes":
                os.kill(os.getpid(), signal.SIGKILL)
            if example.path == "broken" or (example.path == "damaged" and values[0, 0] % 2):
                raise MediaError(f"{example.path}: cut short")
            return values[:2] if example.path == "short" else values

        def views(self, example):
            """One for each letter of the name, and equal for equal letters."""
            return np.stack([self.sample(example, np.random.default_rng(ord(key))) for key in example.path])

    examples = [Example(str(name), (str(index),)) for index, name in enumerate(names)]
    return TrainingStream(examples, Noise(), lambda example: np.float32(example.labels), 0, 3, **settings)


def expected_inputs(stream, positions):
    """By the stream's definition, where no file is broken."""
    rngs = [np.random.default_rng([2, stream.seed, position, 0]) for position in positions]
    return np.stack([stream.inputs.sample(stream.examples[0], rng) for rng in rngs])


def batches(stream, workers, num_steps, rows=range(4), batch_size=4):
    return training_batches(
        stream,
        steps=range(num_steps),
        batch_size=batch_size,
        rows=rows,
        workers=workers,
        broken=BrokenFiles(3),
    )


def device_batches(stream, num_steps, broken=None):
    loader = BatchLoader(stream, steps=range(num_steps), batch_size=4, rows=range(4), workers=Workers(2))
    return contextlib.closing(DeviceBatches(loader, sharding.make_mesh(1), broken or BrokenFiles(3)))


@pytest.fixture(scope="module")
def processes():
    with contextlib.closing(Workers(1, processes=True)) as workers:
        yield workers


@pytest.fixture(params=["threads", "processes"])
def workers(request, processes):
    return processes if request.param == "processes" else Workers(2)


@pytest.mark.parametrize("hold", [lambda inputs: inputs[1:][::2], jax.device_put], ids=["view", "device"])
def test_a_batch_is_never_rewritten_while_anything_holds_it(workers, hold):
    stream = make_stream()
    held = {}
    addresses = set()
    for step, batch in enumerate(batches(stream, workers, 60)):
        addresses.add(batch["inputs"].ctypes.data)
        if step % 5 == 0:
            held[step] = hold(batch["inputs"])
        workers.memory.release_unused()
    assert len(addresses) < 30  # So the others were recycled.
    for step, inputs in held.items():
        np.testing.assert_array_equal(inputs, hold(expected_inputs(stream, range(4 * step, 4 * step + 4))))


def test_a_block_that_only_a_running_computation_reads_is_not_handed_out():
    memory = SharedMemory(across_processes=True)
    slow_sum = jax.jit(
        lambda values: jax.lax.fori_loop(0, 50, lambda i, total: total + (values ^ i).sum(), 0)
    )
    totals = []
    for value in range(8):
        rows = memory.empty((1, 2**18), np.int32)
        rows.write([np.full(2**18, value, np.int32)])
        totals.append(slow_sum(jax.device_put(rows.values)))
        del rows
    assert totals == [2**18 * sum(value ^ i for i in range(50)) for value in range(8)]


def test_processes_share_an_unlinked_file_where_there_is_no_memfd(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with contextlib.closing(Workers(1, processes=True)) as workers:
        assert os.fstat(workers.memory.descriptor).st_nlink == 0
        inputs = np.concatenate([batch["inputs"] for batch in batches(make_stream(), workers, 3)])
    np.testing.assert_array_equal(inputs, expected_inputs(make_stream(), range(12)))


@linux_only
def test_many_held_arrays_take_few_descriptors_and_free_ones_give_their_pages_back():
    before = len(list(Path("/proc/self/fd").iterdir()))
    memory = SharedMemory(across_processes=True)
    held = [memory.empty((1, 8), np.uint8) for _ in range(500)]
    for index in range(500):
        held[index].write([np.ones(8, np.uint8)])
    assert len(list(Path("/proc/self/fd").iterdir())) < before + 20
    filled = os.fstat(memory.descriptor).st_blocks
    del held[1:]
    memory.release_unused()
    assert os.fstat(memory.descriptor).st_blocks < filled / 100
    assert held[0].values.all()


@linux_only
def test_the_memory_has_no_name_and_its_holders_end_after_kill_9():
    script = (
        "import os, time; from vidjax.data.workers import Workers;"
        "workers = Workers(1, processes=True); rows = workers.memory.empty((1, 8), 'B');"
        "print(workers.call(lambda _: os.getpid(), None), rows.descriptor, flush=True); time.sleep(60)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        worker, descriptor = map(int, parent.stdout.readline().split())
        num_names = Path(f"/proc/{worker}/fd/{descriptor}").stat().st_nlink
        parent.kill()
        wait_until_ended([worker])
    assert num_names == 0


@pytest.mark.parametrize("rows", [range(8), [1, 2, 3], [0, 1, 4, 5, 7]])
@pytest.mark.parametrize("repeats", [2, 3, 11])
def test_repeats_equal_rows_that_are_loaded_alone_even_from_damaged_files(workers, repeats, rows):
    stream = make_stream(["a", "broken", "damaged", "b"], repeats=repeats)
    for step, batch in enumerate(batches(stream, workers, 6, rows, batch_size=8)):
        alone = [stream.load(8 * step + row, Workers(1)) for row in rows]
        np.testing.assert_array_equal(batch["inputs"], [sample.inputs for sample in alone])
        np.testing.assert_array_equal(batch["targets"], [sample.target for sample in alone])


def test_repeats_come_from_one_call():
    stream = make_stream(repeats=2)
    counts = []

    class Counting(type(stream.inputs)):
        def samples(self, example, rngs):
            counts.append(len(rngs))
            return super().samples(example, rngs)

    found = batches(dataclasses.replace(stream, inputs=Counting()), Workers(2), 3)
    inputs = np.concatenate([batch["inputs"] for batch in found])
    np.testing.assert_array_equal(inputs, expected_inputs(stream, range(12)))
    assert counts == [2] * 6


def test_a_file_that_crashes_workers_is_replaced_as_a_broken_one_is(processes):
    (crashed,) = batches(make_stream(["a", "b", "c", "crashes"]), processes, 1)
    (broken,) = batches(make_stream(["a", "b", "c", "broken"]), Workers(1), 1)
    assert 3 not in crashed["targets"]
    np.testing.assert_array_equal(crashed["inputs"], broken["inputs"])


def test_a_sample_of_another_shape_is_named(workers):
    with pytest.raises(UserError, match=r"Noise's sample of short .* uint8 \(5, 3\), but got uint8 \(2, 3\)"):
        list(batches(make_stream(["a", "short"]), workers, 1))


def test_views_arrive_whole_however_many_an_example_has(workers):
    stream = make_stream(["abc", "aba", "broken", "x", "abcdeab", *["pq", "rst"] * 6])
    results = list(load_views(stream.inputs, stream.examples, workers))
    assert isinstance(results[2], MediaError)
    for example, result in zip(stream.examples, results, strict=True):
        if example.path != "broken":
            assert len(result.distinct) == len(set(example.path))
            np.testing.assert_array_equal(
                np.stack(result.distinct)[result.indices], stream.inputs.views(example)
            )


def test_batches_go_to_the_device_ahead_but_their_faults_count_only_when_taken():
    stream = make_stream([*range(23), "broken", "short"], order="shuffled")
    steps = {stream.examples[stream.index_at(position)].path: position // 4 for position in range(25)}
    assert 0 < steps["broken"] < steps["short"]
    broken = BrokenFiles(3)
    with device_batches(stream, 7, broken) as found:
        for step in range(steps["short"]):
            batch, _ = found.take(lambda: True)
            assert bool(broken.messages) == (step >= steps["broken"])
            if step != steps["broken"]:
                expected = expected_inputs(make_stream(), range(4 * step, 4 * step + 4))
                np.testing.assert_array_equal(batch["inputs"], expected)
        with pytest.raises(UserError, match="short"):
            found.take(lambda: True)


def test_later_batches_are_copied_unasked_and_closing_ends_the_loading(monkeypatch):
    copies = threading.Semaphore(0)
    to_global = sharding.to_global
    monkeypatch.setattr(sharding, "to_global", lambda *arguments: copies.release() or to_global(*arguments))
    with device_batches(make_stream(), 10**6) as found:
        found.take(lambda: True)
        assert all(copies.acquire(timeout=30) for _ in range(3))
    assert not any(thread.name.startswith("transfer") for thread in threading.enumerate())


def test_input_wait_leaves_out_the_time_in_which_the_device_was_busy():
    gate = threading.Event()
    stream = make_stream()
    stream = dataclasses.replace(stream, target=lambda _: gate.wait(30) and np.zeros(1, np.float32))
    busy_until = time.perf_counter() + 0.3
    opener = threading.Timer(0.2, gate.set)

    def is_device_idle():
        if time.perf_counter() < busy_until:
            return False
        opener.start()
        return True

    with device_batches(stream, 1) as found:
        _, wait = found.take(is_device_idle)
    assert 0.1 < wait <= time.perf_counter() - busy_until
