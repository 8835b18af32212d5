"""Awkward shapes through XLA's real CUDA compiler, with no GPU. `make test-compile` runs it."""

import jax
import jax.numpy as jnp
import pytest

from tests.compiler import needs_compiler
from tests.image_part_models import CLIP_SHAPE, blueprint, features
from vidjax.hardware import ACCELERATORS
from vidjax.layers import Noise, attention, conv3d
from vidjax.parallel import sharding
from vidjax.workflows.absent_devices import absent_mesh
from vidjax.workflows.compiling import compile_without_device

pytestmark = [pytest.mark.compiler, needs_compiler]

GPUS = [name for name, accelerator in ACCELERATORS.items() if accelerator.gpu]
FUSED_BACKWARD = "__cudnn$fmhaSoftmaxBackward"
# XLA gives cuDNN a bfloat16 convolution as a fusion, and a float32 one as a call.
CUDNN_CONVOLUTION = {"bfloat16": "calls=%conv_fprop_fusion", "float32": "__cudnn$conv"}


def compiled_gradient(function, shapes, dtype="bfloat16", gpu="h100", num_devices=1):
    """The optimised HLO of the function's value and gradient. Each array is split along its first axis."""
    with absent_mesh(ACCELERATORS[gpu], num_devices) as mesh, jax.default_matmul_precision("default"):

        def loss(arrays):
            with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
                return jnp.square(function(*arrays).astype(jnp.float32)).sum()

        placement = sharding.batch_sharding(mesh)
        arrays = [jax.ShapeDtypeStruct(shape, dtype, sharding=placement) for shape in shapes]
        lowered = jax.jit(jax.value_and_grad(loss)).lower(arrays)
        return compile_without_device(lowered, ACCELERATORS[gpu])[0].as_text()


def heads(num_queries=197, num_keys=197, head_size=64):
    return [(8, length, 2, head_size) for length in (num_queries, num_keys, num_keys)]


@pytest.mark.parametrize(
    ("num_queries", "num_keys", "is_fused"),
    [
        (196, 196, True),
        (289, 289, True),
        (129, 256, True),
        (256, 129, True),
        (127, 127, False),
        (1, 197, False),
        (197, 1, False),
        (1, 1, False),
    ],
)
def test_attention_trains_at_any_length(num_queries, num_keys, is_fused):
    assert (FUSED_BACKWARD in compiled_gradient(attention, heads(num_queries, num_keys))) == is_fused


@pytest.mark.parametrize(
    ("gpu", "head_size", "is_fused"),
    [
        *((gpu, 64, gpu != "t4") for gpu in GPUS),
        ("h100", 1, False),
        ("h100", 8, True),
        ("h100", 20, False),
        ("h100", 256, True),
        ("h100", 264, False),
        ("a100", 128, True),
        ("a100", 136, False),
        ("l4", 256, False),
    ],
)
def test_attention_trains_at_any_head_size_on_any_card(gpu, head_size, is_fused):
    assert (FUSED_BACKWARD in compiled_gradient(attention, heads(head_size=head_size), gpu=gpu)) == is_fused


@pytest.mark.parametrize(("dtype", "is_fused"), [("float16", True), ("float32", False)])
def test_attention_trains_in_any_dtype(dtype, is_fused):
    assert (FUSED_BACKWARD in compiled_gradient(attention, heads(), dtype)) == is_fused


def test_attention_trains_with_dropout():
    def dropping(*arrays):
        return attention(*arrays, Noise(jax.random.key(0), attention_dropout_rate=0.1))

    assert FUSED_BACKWARD not in compiled_gradient(dropping, heads())


def test_each_device_attends_over_its_own_examples():
    program = compiled_gradient(attention, heads(), num_devices=8)
    assert FUSED_BACKWARD in program
    assert "all-gather" not in program


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("strides", [(1, 2, 2), (2, 2, 2)])
@pytest.mark.parametrize("side", [7, 8])
def test_a_strided_pointwise_convolution_trains(side, strides, dtype):
    def shortcut(clips, kernel):
        # As in a bottleneck, the ReLU has a second reader. Only then would XLA fuse a slice into the matmul.
        hidden = jax.nn.relu(clips)
        return conv3d(hidden, kernel, strides).sum() + conv3d(hidden, kernel).sum()

    program = compiled_gradient(shortcut, [(8, 4, side, side, 64), (1, 1, 1, 64, 128)], dtype)
    assert CUDNN_CONVOLUTION[dtype] in program


def test_the_parts_of_image_vits_train():
    names = list(blueprint.shapes)

    def all_models(clips, *arrays):
        return features({name: array[0] for name, array in zip(names, arrays, strict=True)}, clips)

    shapes = [(2, *CLIP_SHAPE), *((1, *blueprint.shapes[name].shape) for name in names)]
    assert FUSED_BACKWARD in compiled_gradient(all_models, shapes)
