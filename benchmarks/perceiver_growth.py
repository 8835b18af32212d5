"""Time and memory of a Perceiver's gradient as its input grows: `python -m benchmarks.perceiver_growth`.

Every pixel of a 256x256 clip is a token. The model has the paper's latents, and the two cross-attends of its
video experiments. Its towers are left out, since their cost does not depend on the input.
"""

import jax
from flax import nnx

from benchmarks.harness import cpu_name, peak_host_bytes, print_table, timed
from perceiver_jax import Patches, Perceiver
from vidjax.blueprint import Blueprint
from vidjax.calls import Call


def measure(num_frames: int) -> dict[str, str]:
    clip = jax.random.normal(jax.random.key(0), (1, num_frames, 256, 256, 3))

    def make(rngs: nnx.Rngs) -> Perceiver:
        return Perceiver(
            input_shape=clip.shape[1:], modality=Call(Patches), num_cross_attends=2, num_towers=0, rngs=rngs
        )

    blueprint = Blueprint(make)
    weights = blueprint.complete({})
    gradient = (
        jax.jit(jax.grad(lambda weights, clip: blueprint.assemble(weights)(clip).sum()))
        .lower(weights, clip)
        .compile()
    )
    seconds, count = timed(lambda: jax.block_until_ready(gradient(weights, clip))), clip.size // 3
    return {
        "inputs": f"{count:,}",
        "forward and backward (s)": f"{seconds:.1f}",
        "microseconds an input": f"{1e6 * seconds / count:.1f}",
        "peak memory (GB)": f"{peak_host_bytes() / 1e9:.1f}",
    }


if __name__ == "__main__":
    print(cpu_name())
    print_table([measure(num_frames) for num_frames in (2, 8, 32)])
