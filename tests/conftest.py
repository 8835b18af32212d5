import logging
import os
import shutil
import uuid
from pathlib import Path

import pytest

os.environ["NO_GCE_CHECK"] = "true"
# Downloaded checkpoints stay in the user's cache, although the tests move the others.
os.environ.setdefault(
    "HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface").expanduser())
)


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """Shared with the subprocesses that tests start, and kept out of the user's own cache."""
    import jax

    folder = os.environ["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path_factory.mktemp("xla"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    jax.config.update("jax_default_matmul_precision", "highest")


@pytest.fixture(autouse=True)
def capturable_messages():
    """The command line routes messages to its own console, where `caplog` would not see them."""
    logger = logging.getLogger("vidjax")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.INFO)


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    """Four motion classes, with 6 training, 2 validation and 1 test video each. Do not change it."""
    from vidjax.data.synthetic import write_motion_dataset

    root = tmp_path_factory.mktemp("videos")
    write_motion_dataset(root, train=6, val=2, test=1)
    return root


@pytest.fixture(scope="session")
def trained(videos, tmp_path_factory):
    """A finished run of `tests.support.TINY` on `videos`. Do not change it."""
    from tests.support import train

    workdir = tmp_path_factory.mktemp("runs") / "trained"
    train(videos, workdir)
    return workdir


@pytest.fixture
def run_copy(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


@pytest.fixture
def command(capsys):
    """Runs a command in this process, checks its exit status, and returns what it printed."""
    from vidjax import cli

    def run(*arguments, status=0):
        capsys.readouterr()
        actual, output = cli.run([str(argument) for argument in arguments]), capsys.readouterr()
        assert actual == status, output.err
        return output

    return run


@pytest.fixture(scope="session")
def s3_server():
    from benchmarks.s3_server import S3Server

    server = S3Server()
    os.environ.update(server.environment)
    yield server
    server.close()


@pytest.fixture
def bucket(s3_server):
    """An empty folder on a real S3 server."""
    from benchmarks.s3_server import BUCKET
    from vidjax.storage import as_path

    return as_path(BUCKET) / uuid.uuid4().hex
