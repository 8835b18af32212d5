"""What Slurm or MPI has given this process, read from environment variables and its CPU affinity."""

import logging
import os
import re
from typing import NamedTuple

from vidjax.errors import UserError
from vidjax.parallel.cores import num_cores
from vidjax.storage import is_url

logger = logging.getLogger(__name__)

# A rule of thumb. Below it, decoding is unlikely to keep up with an accelerator.
MIN_CORES_PER_ACCELERATOR = 4

# The launcher, and its variables for the number of tasks and for this task's rank. The first match counts:
# mpirun starts its daemons with srun, so its processes inherit Slurm variables that describe the daemons.
_VARIABLES = (
    ("mpirun", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("srun", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),  # SLURM_NTASKS is also set in a plain batch script.
    ("mpiexec", "PMI_SIZE", "PMI_RANK"),  # MPICH and Intel MPI.
)


class Launch(NamedTuple):
    launcher: str
    num_tasks: int
    rank: int


def current_launch() -> Launch | None:
    for launcher, size, rank in _VARIABLES:
        if os.environ.get(size, "").isdecimal() and os.environ.get(rank, "").isdecimal():
            return Launch(launcher, int(os.environ[size]), int(os.environ[rank]))
    return None


def is_open_mpi_5() -> bool:
    """Earlier versions also set the launcher's address, by which JAX recognises them."""
    ranks = ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK")
    return all(name in os.environ for name in ranks) and "OMPI_MCA_orte_hnp_uri" not in os.environ


def check_unjoined_task(workdir: str) -> None:
    """Speaks up if this process, which has no cluster flags, is one of several tasks.

    A task cannot see the others' arguments, and they may be independent runs, so this is only a warning:
    the run directory's lock stops tasks that share one. A bucket has no locks, so there it is an error
    unless the directory is named for the task.
    """
    launch = current_launch()
    if launch is None or launch.num_tasks == 1:
        return
    if launch.launcher == "mpiexec":  # JAX does not detect it.
        flags = "--coordinator HOST:PORT --num-processes $PMI_SIZE --process-id $PMI_RANK"
    else:
        flags = "--detect-cluster"
    problem = f"{launch.launcher} started {launch.num_tasks} tasks without the cluster flags"
    fix = (
        f"To train one model on all of them, add {flags}. "
        "For independent runs, give each task its own --workdir and add --num-processes 1."
    )
    name = workdir.rstrip("/").rpartition("/")[2]
    is_named_for_task = launch.rank in map(int, re.findall(r"\d+", name))
    if is_url(workdir) and not is_named_for_task:
        raise UserError(f"{problem}, and they would overwrite each other in {workdir}. {fix}")
    logger.warning(f"{problem}, so task {launch.rank} trains alone. {fix}")


def warn_if_few_cores(num_accelerators: int) -> None:
    """`num_accelerators` counts this process's own."""
    wanted = MIN_CORES_PER_ACCELERATOR * num_accelerators
    if num_cores() < wanted:
        logger.warning(
            f"This process may use {num_cores()} CPU core(s) for {num_accelerators} accelerator(s), so "
            f"decoding may not keep up. Give it at least {wanted}: --cpus-per-task={wanted} for srun, or "
            "--bind-to none for mpirun. `vidjax prepare` makes the data cheaper to read."
        )
