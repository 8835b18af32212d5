"""Compiles a plan's programs for devices that are not here, and reads the compiler's memory.

Each compilation has a process of its own, because XLA ends the process when one of its own checks fails.
"""

import dataclasses
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Literal, NamedTuple

import cloudpickle
import jax

from vidjax.errors import UserError
from vidjax.evaluation.forward import jit_forward
from vidjax.evaluation.scoring import views_per_accelerator
from vidjax.hardware import Accelerator
from vidjax.model.description import Description
from vidjax.parallel import sharding
from vidjax.training.experiment import Experiment
from vidjax.training.planning import Layout, Planner
from vidjax.workflows.absent_devices import GPU_COMPILER_OPTIONS, absent_mesh

Program = Literal["train step", "evaluation pass"]

# What XLA raises when the one Triton tiling that it tries without autotuning does not suit a matmul.
_NEEDS_AUTOTUNING = re.compile(
    r"tile size|default config|supported configs|Shared memory size limit exceeded"
)
_CHILD = f"import sys, {__name__} as compiling; compiling.answer_request(sys.argv[1])"
_ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",
    "JAX_ENABLE_COMPILATION_CACHE": "false",  # A real run must never load a program that was not autotuned.
    "TPU_SKIP_MDS_QUERY": "true",  # Or libtpu asks the cloud's metadata server what machine this is.
}


class CompiledMemory(NamedTuple):
    total: int  # Bytes on each device, with the training state.
    used_triton: bool


@dataclasses.dataclass(frozen=True)
class _Request:
    program: Program
    experiment: Experiment  # With its precision and fsdp decided.
    description: Description
    accelerator: Accelerator
    num_devices: int


def compiled_memory(planner: Planner, layout: Layout, program: Program) -> CompiledMemory:
    """Raises `UserError` if the compiler is missing, refuses the program or aborts."""
    decided = {"precision": str(planner.learner.dtype), **layout._asdict()}
    request = _Request(
        program,
        dataclasses.replace(planner.experiment, **decided),
        dataclasses.replace(planner.description),  # A copy without the parts that it has built.
        planner.accelerator,
        planner.num_devices,
    )
    with tempfile.TemporaryDirectory() as folder:
        answer_file = Path(folder, "answer")
        process = subprocess.run(
            [sys.executable, "-c", _CHILD, answer_file],
            input=cloudpickle.dumps(request),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            # A config may have added its own folder to the path.
            env=os.environ | _ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        if process.returncode:
            raise UserError(_failure(program, process.returncode, process.stdout.decode(errors="replace")))
        answer = pickle.loads(answer_file.read_bytes())
    if isinstance(answer, UserError):
        raise answer
    return answer


def compiled_remedy(planner: Planner, compiled_total: float) -> tuple[Layout, float] | None:
    """A layout whose compiled train step fits, and its bytes. `compiled_total` is of the one that did not."""
    layout = planner.layout
    while compiled_total > planner.budget:
        # The estimate must shrink by the factor that the compiler's figure has to.
        remedy = planner.remedy(planner.total(layout) * planner.budget / compiled_total)
        if remedy is None:
            return None
        layout = remedy
        compiled_total = compiled_memory(planner, layout, "train step").total
    return layout, compiled_total


def compile_without_device(
    lowered: jax.stages.Lowered, accelerator: Accelerator
) -> tuple[jax.stages.Compiled, bool]:
    """The program, and whether it has XLA's default Triton matmuls. Those are always tried first."""
    if accelerator.gpu is None:
        return lowered.compile(), False
    try:
        return lowered.compile(GPU_COMPILER_OPTIONS), True
    except jax.errors.JaxRuntimeError as error:
        if not _NEEDS_AUTOTUNING.search(str(error)):
            raise
    return lowered.compile({**GPU_COMPILER_OPTIONS, "xla_gpu_enable_triton_gemm": False}), False


def _failure(program: Program, status: int, output: str) -> str:
    if status == -signal.SIGKILL:
        return f"The compiler was killed on the {program}, probably because this machine ran out of memory."
    if status > 0:
        return f"The {program} does not compile:\n{output.strip()}"
    # A fatal line of XLA's log reads "F0104 12:43:20.460755  5067 file.cc:627] Check failed: ...".
    fatal = re.search(r"^F\d{4} +\S+ +\d+ (.*)", output, re.MULTILINE)
    cause = fatal[1].strip() if fatal else signal.Signals(-status).name
    return f"The compiler aborted on the {program}, as it would on the device: {cause}"


def _compile(request: _Request) -> CompiledMemory:
    experiment = request.experiment
    assert experiment.fsdp is not None
    with absent_mesh(request.accelerator, request.num_devices, experiment.fsdp) as mesh:
        learner = experiment.learner(request.description, experiment.batch_size)
        state = learner.sharded_shapes(mesh)
        if request.program == "train step":
            lowered = learner.jit_step(mesh).lower(state, learner.batch_shapes(experiment.batch_size))
            idle_bytes = 0
        else:
            inputs = learner.inputs
            shape = (views_per_accelerator(inputs) * mesh.size, *inputs.host_shape)
            views = jax.ShapeDtypeStruct(shape, inputs.host_dtype, sharding=sharding.batch_sharding(mesh))
            weights = {name: state.weights[name] for name in learner.blueprint.shapes}
            lowered = jit_forward(request.description, mesh, learner.dtype).lower(weights, views)
            # The state stays there during validation. With LoRA, what is validated is a merged copy.
            idle_bytes = sharding.bytes_on_each_device(state)
            if learner.lora_rank is None:
                idle_bytes -= sharding.bytes_on_each_device((weights, state.step))
        compiled, used_triton = compile_without_device(lowered, request.accelerator)

    memory = compiled.memory_analysis()
    assert memory is not None
    new_outputs = memory.output_size_in_bytes - memory.alias_size_in_bytes  # The rest reuse donated buffers.
    total = memory.argument_size_in_bytes + memory.temp_size_in_bytes + new_outputs + idle_bytes
    return CompiledMemory(total, used_triton)


def answer_request(answer_file: str) -> None:
    """The compiling process: reads a request from standard input."""
    answer: CompiledMemory | UserError
    try:
        answer = _compile(pickle.load(sys.stdin.buffer))
    except UserError as error:
        answer = error
    Path(answer_file).write_bytes(pickle.dumps(answer))
