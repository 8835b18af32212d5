"""vidjax's side of `benchmarks.models`: the forward pass and train step that the commands run."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import perceiver_jax
import vivit_jax
from benchmarks.harness import peak_host_bytes, serve, timed
from vidjax.calls import Call
from vidjax.checkpoints.pretrained import Pretrained
from vidjax.data import Images, VideoClips
from vidjax.tasks import Classification
from vidjax.training import costs, optimisers, sharding
from vidjax.training.forward import jit_forward
from vidjax.training.step import Learner


def _vivit(folder: str, settings: dict[str, Any]) -> tuple[Pretrained, Call]:
    inputs = Call(VideoClips, {"num_frames": settings["frames"], "crop_size": settings["side"]})
    return vivit_jax.convert(backbone=Call(vivit_jax.ViViT), for_training=False, source=folder), inputs


def _perceiver(folder: str, settings: dict[str, Any]) -> tuple[Pretrained, Call]:
    """Rewires the checkpoint as `peer_models.Perceiver` does."""
    saved = perceiver_jax.convert(backbone=Call(perceiver_jax.Perceiver), for_training=False, source=folder)
    weights = {
        name: array for name, array in saved.weights.items() if name.split("/")[1] not in ("query", "decoder")
    }
    if settings["cross_attends"] > 1:
        weights |= {
            name.replace("cross_attends/0", "cross_attends/1"): array.copy()
            for name, array in weights.items()
        }
    backbone = saved.backbone.with_arguments(num_cross_attends=settings["cross_attends"], decoder="mean")
    return dataclasses.replace(saved, weights=weights, backbone=backbone), Call(Images)


class JaxSide:
    def prepare(self, folder: str, settings: dict[str, Any], work: str, dtype: str) -> dict[str, Any]:
        data, mesh = np.load(f"{folder}/batch.npz"), sharding.make_mesh(fsdp=1)
        clips, self.dtype = data["clips"], jnp.dtype(dtype)
        pretrained, inputs = (_vivit if settings["model"] == "vivit" else _perceiver)(folder, settings)
        inputs = inputs.with_arguments(mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))
        description = pretrained.describe(inputs, Call(Classification), pretrained.class_names or ())
        assert description.task is not None
        batch = sharding.to_global(
            {"inputs": clips, "targets": np.eye(pretrained.num_outputs, dtype="f")[data["labels"]]}, mesh
        )
        learner = Learner(
            blueprint=description.blueprint,
            task=description.task,
            inputs=description.inputs,
            optimiser=optimisers.sgd(momentum=0.9),
            schedule=optax.constant_schedule(1e-3),
            clip_norm=1.0,
            dtype=self.dtype,
        )
        if work == "forward":
            weights = description.blueprint.complete(pretrained.weights)
            self.run = functools.partial(jit_forward(description, mesh, self.dtype), weights, batch["inputs"])
        else:
            self.state = learner.initial_state(mesh, pretrained.weights)
            self.run = functools.partial(self._step, learner.jit_step(mesh), batch)
        del pretrained
        results = []
        first_call = timed(lambda: results.append(self.run().tolist()))
        return {
            "result": results[0],
            "flops": len(clips)
            * (costs.forward_flops if work == "forward" else costs.training_flops)(learner),
            "first_call": first_call,
            "device": jax.devices()[0].device_kind,
            "versions": f"jax {jax.__version__}",
        }

    def measure(self, repeats: int) -> tuple[float, float]:
        """Seconds for the work, and the machine's matmul rate just after it."""
        return timed(
            lambda: jax.block_until_ready([self.run() for _ in range(repeats)])
        ) / repeats, self._matmul_rate()

    def peak_bytes(self) -> int:
        return (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use") or peak_host_bytes()

    def _matmul_rate(self) -> float:
        side = 4096 if jax.default_backend() == "cpu" else 8192
        matrix, multiply = jax.random.normal(jax.random.key(0), (side, side), self.dtype), jax.jit(jnp.matmul)
        return (
            2 * side**3 / [timed(lambda: multiply(matrix, matrix).block_until_ready()) for _ in range(2)][-1]
        )

    def _step(self, train_step: Any, batch: Any) -> jax.Array:
        self.state, metrics = train_step(self.state, batch)
        return metrics["loss"]


if __name__ == "__main__":
    serve(JaxSide())
