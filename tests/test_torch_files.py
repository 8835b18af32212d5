"""Files that PyTorch itself wrote. It is borrowed from the peers' environment, in a process of its own."""

import subprocess
import sys

import numpy as np
import pytest

from tests.support import PEER_PYTHON, needs_peers

pytestmark = [needs_peers, pytest.mark.slow]

PROGRAM = """
import argparse, pathlib, sys
sys.path.append({packages!r})
import numpy, torch
from vidjax import UserError
from vidjax.converting.containers import read_container

weights = dict(kernel=torch.arange(6).reshape(2, 3).T.bfloat16())
torch.save(dict(model=weights, epoch=3, args={extra}), "a.pth", _use_new_zipfile_serialization={zipped})
try:
    numpy.savez("read.npz", **read_container("a.pth").tensors)
except UserError as error:
    print(error)
"""


def save_and_read(folder, extra, zipped):
    packages = str(next(PEER_PYTHON.parents[1].glob("lib/python*/site-packages")))
    program = PROGRAM.format(packages=packages, extra=extra, zipped=zipped)
    return subprocess.check_output([sys.executable, "-c", program], cwd=folder, text=True)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_training_checkpoint_opens_with_its_scripts_flags_in_it(zipped, tmp_path):
    assert not save_and_read(tmp_path, "argparse.Namespace(rate=0.1)", zipped)
    np.testing.assert_equal(dict(np.load(tmp_path / "read.npz")), {"model/kernel": [[0, 3], [1, 4], [2, 5]]})


@pytest.mark.parametrize("zipped", [True, False])
def test_numpy_scores_beside_the_weights_are_passed_over(zipped, tmp_path):
    assert not save_and_read(tmp_path, "[numpy.float64(0.9), numpy.int32(3), numpy.ones(2, 'f')]", zipped)
    assert list(np.load(tmp_path / "read.npz")) == ["model/kernel"]


@pytest.mark.parametrize("zipped", [True, False])
def test_any_other_object_is_refused_by_name(zipped, tmp_path):
    message = save_and_read(tmp_path, "pathlib.PurePosixPath('runs')", zipped)
    assert "a.pth holds a Python object (pathlib." in message
