"""Starting under Slurm, MPI or a pod, told by environment variables. JAX's cluster detection never runs."""

import importlib.machinery
import os
import socket
import subprocess
import sys
import types

import jax
import pytest

from tests import jobs
from tests.support import flags, train
from vidjax import UserError
from vidjax.parallel import hosts, launchers
from vidjax.parallel.cores import num_cores
from vidjax.storage import exclusively

BATCH_SCRIPT = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "4", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
SRUN = BATCH_SCRIPT | {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "3"}


def open_mpi(rank, size=2):
    return {
        "OMPI_COMM_WORLD_SIZE": str(size),
        "OMPI_COMM_WORLD_RANK": str(rank),
        "OMPI_COMM_WORLD_LOCAL_RANK": str(rank),
    }


@pytest.fixture(autouse=True)
def set_variables(monkeypatch):
    """Also hides the scheduler that the tests themselves may be running under."""
    for name in list(os.environ):
        if name.startswith(("SLURM_", "OMPI_", "PMI_", "JAX_COORDINATOR_", "JAX_LOCAL_DEVICE_IDS")):
            monkeypatch.delenv(name)

    def set_variables(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_variables


@pytest.mark.parametrize(
    ("variables", "fix"),
    [
        (SRUN, "--detect-cluster"),
        (open_mpi(1), "--detect-cluster"),
        ({"PMI_SIZE": "2", "PMI_RANK": "1"}, "$PMI_RANK"),
    ],
)
def test_a_task_without_cluster_flags_is_told_the_fix(set_variables, caplog, variables, fix):
    set_variables(variables)
    launchers.check_unjoined_task("runs/a")
    assert fix in caplog.text
    with pytest.raises(UserError, match="overwrite each other") as caught:
        launchers.check_unjoined_task("s3://bucket/kinetics400")
    assert fix in str(caught.value)
    launchers.check_unjoined_task(f"s3://bucket/run-{launchers.current_launch().rank:02}/")


@pytest.mark.parametrize(
    "variables",
    [
        {},
        BATCH_SCRIPT,
        SRUN | {"SLURM_ARRAY_TASK_ID": "5", "SLURM_STEP_NUM_TASKS": "1", "SLURM_PROCID": "0"},
        SRUN | open_mpi(0, size=1),
    ],
    ids=["no scheduler", "batch script", "job array", "one MPI process in an allocation"],
)
def test_a_single_process_is_left_alone(set_variables, caplog, variables):
    set_variables(variables)
    launchers.check_unjoined_task("s3://bucket/run")
    assert not caplog.text


def test_a_task_that_shares_its_workdir_is_refused_with_the_fix(set_variables, command, videos, tmp_path):
    set_variables(SRUN)
    arguments = ["train", *flags(), "--data", videos, "--workdir", tmp_path / "run"]
    with exclusively(tmp_path / "run", "busy"):
        message = command(*arguments, status=1).err
        assert "add --detect-cluster" in message
        assert "Another process is training" in message
        assert "--detect-cluster" not in command(*arguments, "--num-processes", 1, status=1).err


def test_a_pod_that_has_not_joined_is_refused_and_nothing_is_written(monkeypatch, videos, tmp_path):
    monkeypatch.setattr(jax, "process_count", lambda: 4)  # As the TPU runtime reports on a pod.
    with pytest.raises(UserError, match=r"one of 4 hosts.*Add --detect-cluster"):
        train(videos, tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_too_few_cores_for_the_accelerators_is_a_warning(caplog):
    affordable = num_cores() // launchers.MIN_CORES_PER_ACCELERATOR
    launchers.warn_if_few_cores(affordable)
    assert not caplog.text
    launchers.warn_if_few_cores(affordable + 1)
    assert f"--cpus-per-task={4 * (affordable + 1)}" in caplog.text


@pytest.fixture
def handed_to_jax(monkeypatch):
    settings = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda **given: settings.update(given))
    return settings


def test_open_mpi_5_without_a_coordinator_needs_mpi4py(set_variables, handed_to_jax, monkeypatch):
    set_variables(open_mpi(1))
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(UserError, match=r"--coordinator HOST:PORT.*mpi4py"):
        hosts.join(None, None, None, detect=True)
    installed = types.SimpleNamespace(__spec__=importlib.machinery.ModuleSpec("mpi4py", None))
    monkeypatch.setitem(sys.modules, "mpi4py", installed)
    hosts.join(None, None, None, detect=True)
    assert handed_to_jax == {"cluster_detection_method": "mpi4py"}


def test_open_mpi_5_gives_each_process_one_gpu_and_ignores_slurms_ranks(set_variables, handed_to_jax):
    set_variables(SRUN | open_mpi(9, size=16) | {"OMPI_COMM_WORLD_LOCAL_RANK": "1"})
    hosts.join("127.0.0.1:1234", None, None, detect=True)
    assert handed_to_jax == {
        "coordinator_address": "127.0.0.1:1234",
        "coordinator_bind_address": "127.0.0.1:1234",
        "num_processes": 16,
        "process_id": 9,
        "local_device_ids": [1],
        "cluster_detection_method": "deactivate",
    }


def test_open_mpi_4_is_left_to_jax(set_variables, handed_to_jax):
    set_variables(open_mpi(1) | {"OMPI_MCA_orte_hnp_uri": "1531576320.0;tcp://127.0.0.1:34911"})
    hosts.join(None, None, None, detect=True)
    assert handed_to_jax == {"coordinator_address": None, "num_processes": None, "process_id": None}


def test_the_bind_address_can_differ_from_the_coordinators(set_variables, handed_to_jax):
    set_variables({"JAX_COORDINATOR_BIND_ADDRESS": "127.0.0.2:99"})
    hosts.join("127.0.0.1:1234", 2, 0, detect=False)
    assert handed_to_jax["coordinator_address"] == "127.0.0.1:1234"
    assert handed_to_jax["coordinator_bind_address"] == "127.0.0.2:99"


@pytest.mark.slow
def test_two_processes_join_from_open_mpi_5s_variables():
    script = (
        "import jax; from vidjax.parallel import hosts\n"
        "from jax._src.clusters import ClusterEnv\n"
        "del ClusterEnv.auto_detect_unset_distributed_params\n"  # Using it would now fail.
        "hosts.join(None, None, None, detect=True)\n"
        "hosts.check_joined()\n"
        "print(hosts.gather_json(jax.process_index()))"
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_COORDINATOR_ADDRESS": address}
    job = [
        subprocess.Popen(
            [sys.executable, "-c", script],
            env=environment | open_mpi(rank),
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    assert "[0, 1]" in jobs.finish(job, timeout=90)[0]
