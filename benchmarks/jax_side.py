"""vidjax's side of `benchmarks.models`: the forward pass and train step that the commands run."""

import functools
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.harness import matmul_repeats, matmul_side, peak_host_bytes, serve, steady, timed
from benchmarks.peer_weights import read_peer
from benchmarks.peers import NUM_CLASSES
from cvrl_jax import ClipPairs, Contrastive, PairAugment
from vidjax.data import Images, VideoClips
from vidjax.evaluation.forward import jit_forward
from vidjax.model.calls import Call
from vidjax.model.description import Description
from vidjax.parallel import sharding
from vidjax.tasks import Classification
from vidjax.training import costs, optimisers
from vidjax.training.step import Learner


class JaxSide:
    seconds = 0.0

    def prepare(self, folder: str, settings: dict[str, Any], work: str, dtype: str) -> dict[str, Any]:
        data, self.mesh = np.load(f"{folder}/batch.npz"), sharding.make_mesh(fsdp=1)
        (*frames, side, _, _), self.dtype, is_pairs = settings["shape"], jnp.dtype(dtype), work == "pretrain"
        inputs = (
            Call(ClipPairs if is_pairs else VideoClips, {"num_frames": frames[0], "crop_size": side})
            if frames
            else Call(Images)
        )
        backbone, weights = read_peer(folder, settings)
        task = Call(Contrastive if is_pairs else Classification)
        description = Description(inputs, backbone, task, Classification.numbered_classes(NUM_CLASSES))
        assert description.task is not None
        self.batch = sharding.to_global(
            {"inputs": data["clips"], "targets": np.eye(NUM_CLASSES, dtype="f")[data["labels"]]}, self.mesh
        )
        self.learner = learner = Learner(
            blueprint=description.blueprint,
            task=description.task,
            inputs=description.inputs,
            augment=PairAugment() if is_pairs else None,
            optimiser=optimisers.sgd(momentum=0.9),
            schedule=optax.constant_schedule(1e-3),
            clip_norm=1.0,
            dtype=self.dtype,
        )
        learner.blueprint.check(weights, whole=True)
        self.rng = np.random.default_rng(0)
        began = time.perf_counter()
        if work == "forward":
            arguments = (description.blueprint.complete(weights), self.batch["inputs"])
            forward = jit_forward(description, self.mesh, self.dtype).lower(*arguments).compile()
            self.run = functools.partial(forward, *arguments)
        else:
            self.state = learner.initial_state(self.mesh, weights)
            train_step = learner.jit_step(self.mesh).lower(self.state, self.batch).compile()
            self.run = functools.partial(self._step, train_step)
        compile_seconds = time.perf_counter() - began
        # The sides draw other augmentations, so they are compared without.
        self.plain_loss = jax.jit(self._plain_loss)(self.state.weights, self.batch) if is_pairs else None
        return {
            "flops": len(data["labels"])
            * (costs.forward_flops if work == "forward" else costs.training_flops)(learner),
            "compile_seconds": compile_seconds,
            "device": jax.devices()[0].device_kind,
            "versions": f"jax {jax.__version__}",
        }

    def first_result(self) -> Any:
        """The logits or the loss. This is not part of `prepare`, since JAX keeps the memory that it takes."""
        result = self.run().tolist()
        return result if self.plain_loss is None else self.plain_loss.tolist()

    def measure(self, repeats: int) -> float:
        self.seconds = steady(
            lambda: jax.block_until_ready([self.run() for _ in range(repeats)]), self.seconds
        )
        return self.seconds / repeats

    def peak_bytes(self) -> int:
        return (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use") or peak_host_bytes()

    def matmul_rate(self) -> float:
        side = matmul_side(jax.default_backend(), self.dtype == jnp.float32)
        matrix, multiply = (
            jnp.asarray(self.rng.standard_normal((side, side), "f"), self.dtype),
            jax.jit(jnp.matmul),
        )
        count = matmul_repeats(jax.default_backend())

        def run() -> None:
            jax.block_until_ready([multiply(matrix, matrix) for _ in range(count)])

        return 2 * side**3 * count / min(timed(run) for _ in range(2))

    def _plain_loss(self, weights: Any, batch: Any) -> jax.Array:
        inputs = self.learner.inputs
        clips = inputs.normalise(inputs.to_float(batch["inputs"]), self.dtype)
        return self.learner.loss(weights, {}, clips, batch["targets"], jax.random.key(0))[0]

    def _step(self, train_step: Any) -> jax.Array:
        self.state, metrics = train_step(self.state, self.batch)
        return metrics["loss"]


if __name__ == "__main__":
    serve(JaxSide())
