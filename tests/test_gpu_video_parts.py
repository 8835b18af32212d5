"""The video parts through XLA's real CUDA compiler, with no GPU. `make test-compile` runs it."""

import functools

import jax
import jax.numpy as jnp
import pytest

import vivit_jax
from tests.compiler import needs_compiler
from vidjax.hardware import ACCELERATORS
from vidjax.model.blueprint import Blueprint
from vidjax.model.calls import Call
from vidjax.parallel import sharding
from vidjax.workflows.absent_devices import absent_mesh
from vidjax.workflows.compiling import compile_without_device

pytestmark = [pytest.mark.compiler, needs_compiler]


def test_all_video_parts_train_on_an_h100_with_fused_attention():
    make = functools.partial(
        vivit_jax.ViViT,
        input_shape=(4, 128, 128, 3),
        width=128,
        depth=1,
        num_heads=2,
        mlp_width=128,
        attention=vivit_jax.VideoRotaryAttention,
        positions=vivit_jax.FlatSinePositions,
        pooling=Call(vivit_jax.AttentivePool, {"depth": 1}),
    )
    plain_pools = (vivit_jax.MeanThenNormPool, vivit_jax.FirstPatchPool)

    def make_with_every_pool(rngs):
        model = make(rngs=rngs)
        for pool in plain_pools:
            setattr(model, pool.__name__, pool(shape=model.shape, rngs=rngs))
        return model

    blueprint = Blueprint(make_with_every_pool)
    with absent_mesh(ACCELERATORS["h100"], 1) as mesh, jax.default_matmul_precision("default"):

        def loss(weights, clips):
            with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
                model = blueprint.assemble(weights)
                tokens = model.unpooled(clips, key=jax.random.key(0)).reshape(len(clips), -1, model.width)
                pools = [model.encoder.pool, *(getattr(model, pool.__name__) for pool in plain_pools)]
                return sum(jnp.square(pool(tokens).astype(jnp.float32)).sum() for pool in pools)

        clips = jax.ShapeDtypeStruct((8, 4, 128, 128, 3), "bfloat16", sharding=sharding.batch_sharding(mesh))
        lowered = jax.jit(jax.value_and_grad(loss)).lower(blueprint.shapes, clips)
        program = compile_without_device(lowered, ACCELERATORS["h100"])[0].as_text()
    # One in the encoder's block, and one in the pooler's.
    assert program.count('custom_call_target="__cudnn$fmhaSoftmaxBackward') == 2
