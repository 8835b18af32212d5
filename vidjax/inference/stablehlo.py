"""A model as one StableHLO program, from the host's views to its outputs."""

import json

import jax
import jax.numpy as jnp

from vidjax.errors import UserError
from vidjax.layers import portable
from vidjax.model.blueprint import Weights
from vidjax.model.description import Description
from vidjax.storage import Path
from vidjax.storage.outputs import write_output

_MAX_BYTES = 2_000_000_000  # The weights are constants of the program, whose container holds 2 GiB.


def export_stablehlo(path: Path, description: Description, weights: Weights) -> None:
    """Writes the program to `path`, and what it takes and gives to the same name with ".json" added."""
    notes = path.with_name(f"{path.name}.json")
    inputs = description.inputs
    task = description.task
    for file in (path, notes):
        if file.exists():
            raise UserError(f"{file} already exists. Choose a new name; nothing was overwritten.")
    if (size := sum(array.nbytes for array in weights.values())) > _MAX_BYTES:
        raise UserError(
            f"The weights take {size / 1e9:.1f} GB, past StableHLO's limit of {_MAX_BYTES / 1e9:g} GB."
        )

    def one_view(view: jax.Array) -> jax.Array:
        """Mapped over the batch, so that no layer has to cope with a symbolic size."""
        model = description.blueprint.assemble(jax.tree.map(jnp.asarray, weights))
        batch = inputs.normalise(inputs.to_float(view[None]), jnp.float32)
        outputs = model(batch) if task else model.backbone(batch)
        return outputs[0]

    views = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *inputs.host_shape), inputs.host_dtype)
    with portable():
        program = jax.export.export(jax.jit(jax.vmap(one_view)), platforms=("cpu", "cuda", "tpu"))(views)
    content = program.mlir_module() if path.suffix == ".mlir" else bytes(program.serialize())
    write_output(path, content, command="export")
    about = {
        "input": str(program.in_avals[0]),
        "output": str(program.out_avals[0]),
        "output_names": task.output_names if task and task.names_outputs else None,
        "inputs": description.inputs_call.to_json(),
    }
    write_output(notes, json.dumps(about, indent=1) + "\n", command="export")
