import functools
import gc
import logging
import os
import shutil
import uuid
from pathlib import Path

import pytest

from tests import scheduling

# No test may look for a cloud's metadata server, or report to anyone.
os.environ.update(
    NO_GCE_CHECK="true",
    AWS_EC2_METADATA_DISABLED="true",
    DO_NOT_TRACK="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
)
# Downloaded checkpoints stay in the user's cache, although the tests move the others.
os.environ.setdefault(
    "HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface").expanduser())
)
# The peers download too, and lack the limit that `vidjax.storage.hub` puts on this.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 10)), 86_400))
# Each core has a worker already, and OpenBLAS's idle threads spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# With these on, the path of the cache is part of each program's key, and no two workers would share one.
os.environ["JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES"] = "none"
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.05"
gc.set_threshold(50_000)  # As the command line does: tracing makes millions of objects, and little garbage.

SHARED_CACHE = Path(
    os.environ.get("VIDJAX_TEST_CACHE", Path(__file__).parents[1] / "build/test-cache")
).resolve()


def pytest_addoption(parser):
    parser.addoption("--optimised", action="store_true", help="compile every test with XLA's defaults")
    parser.addoption("--no-skips", action="store_true", help="fail a skipped test, unless it needs a GPU")


def pytest_collection_modifyitems(items):
    items.sort(key=scheduling.rank)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if not item.get_closest_marker("gpu") and not item.get_closest_marker("xfail"):
        _refuse_skip(report, item.config)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    _refuse_skip(report, collector.config)
    return report


def _refuse_skip(report, config):
    if report.skipped and config.getoption("no_skips"):
        report.outcome = "failed"
        report.longrepr = f"--no-skips: {report.longrepr}"


@functools.cache
def optimisation():
    from tests.compilation import Optimisation

    return Optimisation()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """A hook and not a fixture, so that it comes before the fixtures that a file's tests share."""
    optimisation().switch(fast=not (item.config.getoption("optimised") or scheduling.is_optimised(item)))


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Keeps this process, and those that it starts, out of the user's own caches and trackers."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    trackers = tmp_path_factory.mktemp("trackers")
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{trackers}/mlflow.db"
    for name in ("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        os.environ[name] = str(trackers)


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """The folder that this worker and its subprocesses write to."""
    import jax
    from jax.experimental.compilation_cache.compilation_cache import reset_cache

    folder = tmp_path_factory.mktemp("xla")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    reset_cache()  # Anything compiled so far has left JAX thinking that there is none.
    jax.config.update("jax_default_matmul_precision", "highest")
    return folder


@pytest.fixture(scope="module", autouse=True)
def shared_compilations(compilation_cache):
    """Each file starts with what any worker has compiled, in this run or an earlier one."""
    from tests.compilation import exchange_programs

    exchange_programs(compilation_cache, SHARED_CACHE)
    yield
    exchange_programs(compilation_cache, SHARED_CACHE)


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
def trained(videos, tmp_path_factory, pytestconfig):
    """A finished run of `tests.support.TINY` on `videos`. Do not change it."""
    from tests.support import train

    workdir = tmp_path_factory.mktemp("runs") / "trained"
    # Tests compare their own runs with it bit for bit, so it must not depend on which one asks first.
    with optimisation().switched(fast=not pytestconfig.getoption("optimised")):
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
