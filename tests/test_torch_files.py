"""Files that PyTorch itself wrote. It is borrowed from the peers' environment, in a process of its own."""

import subprocess
import sys

import numpy as np
import pytest

from tests.support import PEER_PYTHON, needs_peers
from vidjax import UserError
from vidjax.converting.containers import read_container

pytestmark = [needs_peers, pytest.mark.slow]

PROGRAM = """
import argparse, pathlib, sys
sys.path.append(sys.argv[1])
import numpy, torch
from vidjax import UserError
from vidjax.converting.containers import read_container

extras = dict(
    flags=argparse.Namespace(rate=0.1),
    scores=[numpy.float64(0.9), numpy.int32(3), numpy.ones(2, "f")],
    path=pathlib.PurePosixPath("runs"),
)
weights = dict(kernel=torch.arange(6).reshape(2, 3).T.bfloat16())
for name, extra in extras.items():
    for zipped in (True, False):
        folder = pathlib.Path(f"{name}-{zipped}")
        folder.mkdir()
        checkpoint = dict(model=weights, epoch=3, args=extra)
        torch.save(checkpoint, folder / "a.pth", _use_new_zipfile_serialization=zipped)
        try:
            numpy.savez(folder / "read.npz", **read_container(str(folder / "a.pth")).tensors)
        except UserError as error:
            (folder / "error.txt").write_text(str(error))

shared = torch.arange(24.0)
layer = torch.nn.BatchNorm1d(2)
optimiser = torch.optim.SGD(layer.parameters(), 0.1)
every_kind = dict(
    layer=layer.state_dict(),
    schedule=torch.optim.lr_scheduler.MultiStepLR(optimiser, [3]).state_dict(),
    parameter=layer.weight,
    part=shared[5:17].view(3, 4)[:, 1::2],
    expanded=shared[:2].expand(3, 2),
    empty=shared[24:],
    **{str(dtype): shared.to(dtype) for dtype in (torch.half, torch.double, torch.int16, torch.bool)},
)
for zipped in (True, False):
    torch.save(every_kind, f"{zipped}.pth", _use_new_zipfile_serialization=zipped)
    numpy.savez(f"{zipped}.npz", **read_container(f"{zipped}.pth").tensors)
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """A folder for each checkpoint, with the tensors that were read or with the error."""
    root = tmp_path_factory.mktemp("torch")
    packages = next(PEER_PYTHON.parents[1].glob("lib/python*/site-packages"))
    assert not subprocess.check_output([sys.executable, "-c", PROGRAM, packages], cwd=root, text=True)
    return root


def tensors_in(folder):
    error = folder / "error.txt"
    assert not error.exists(), error.read_text()
    return dict(np.load(folder / "read.npz"))


@pytest.mark.parametrize("zipped", [True, False])
def test_a_training_checkpoint_opens_with_its_scripts_flags_in_it(zipped, results):
    np.testing.assert_equal(
        tensors_in(results / f"flags-{zipped}"), {"model/kernel": [[0, 3], [1, 4], [2, 5]]}
    )


@pytest.mark.parametrize("zipped", [True, False])
def test_numpy_scores_beside_the_weights_are_passed_over(zipped, results):
    assert list(tensors_in(results / f"scores-{zipped}")) == ["model/kernel"]


@pytest.mark.parametrize("zipped", [True, False])
def test_any_other_object_is_refused_by_name(zipped, results):
    message = (results / f"path-{zipped}" / "error.txt").read_text()
    assert "a.pth holds a Python object (pathlib." in message


def test_the_old_format_gives_what_pytorch_reads_from_the_new(results):
    old, new = (dict(np.load(results / f"{zipped}.npz")) for zipped in (False, True))
    assert len(new) == 13
    np.testing.assert_equal(old, new)


def test_an_old_file_that_is_cut_anywhere_is_refused(results, tmp_path):
    data = (results / "False.pth").read_bytes()
    for length in range(1, len(data), 7):
        (tmp_path / "cut.pth").write_bytes(data[:length])
        with pytest.raises(UserError, match=r"cut\.pth starts like a PyTorch file|holds a Python object"):
            read_container(tmp_path / "cut.pth")
