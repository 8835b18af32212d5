"""The task heads and the fine-tuning recipes through XLA's real CUDA compiler, with no GPU."""

import re

import jax
import pytest

from tests.compiler import needs_compiler
from vidjax.config import bind, load_config
from vidjax.hardware import ACCELERATORS
from vidjax.model.description import Description
from vidjax.tasks import AttentiveClassification, Regression
from vidjax.training.experiment import Experiment
from vidjax.workflows.absent_devices import absent_mesh
from vidjax.workflows.compiling import compile_without_device

pytestmark = [pytest.mark.compiler, needs_compiler]

FUSED_FORWARD = "__cudnn$fmhaSoftmax"
FUSED_BACKWARD = "__cudnn$fmhaSoftmaxBackward"

# 257 tokens. Half of the tubes leave 129, which is still enough for cuDNN's attention.
SMALL = {
    "inputs.num_frames": 8,
    "inputs.crop_size": 64,
    "backbone.tubelet_size": (2, 8, 8),
    "backbone.width": 64,
    "backbone.depth": 2,
    "backbone.num_heads": 2,
    "backbone.mlp_width": 64,
    "batch_size": 8,
    "precision": "bfloat16",
}
RECIPES = {
    "init.source": "unopened",  # LoRA needs to know only that there is a checkpoint.
    "lora_rank": 2,
    "ema_decay": 0.9,
    "layer_decay": 0.8,
    "backbone.tube_dropping": 0.5,
}


def compiled_step(fields, num_devices):
    """The shapes of the training state, and the optimised HLO of a step whose state is split by FSDP."""
    experiment = Experiment.from_config(load_config("vivit/demo", SMALL | fields))
    description = Description(experiment.inputs, experiment.backbone, experiment.task, ("a", "b", "c"))
    h100 = ACCELERATORS["h100"]
    with absent_mesh(h100, num_devices, num_devices) as mesh, jax.default_matmul_precision("default"):
        learner = experiment.learner(description, 64)
        state = learner.sharded_shapes(mesh)
        lowered = learner.jit_step(mesh).lower(state, learner.batch_shapes(experiment.batch_size))
        return state, compile_without_device(lowered, h100)[0].as_text()


def test_regression_trains_with_lora_an_average_layer_decay_and_tube_dropping():
    state, program = compiled_step({"task": bind(Regression), **RECIPES}, num_devices=2)
    assert "targets/mean" in state.weights
    assert any("lora" in name for name in state.average)
    assert FUSED_BACKWARD in program
    assert re.search(r"bf16\[4,129,64\]", program)  # Each device has the kept tokens of its own four clips.


def test_the_attentive_probe_trains_on_a_frozen_backbone():
    fields = {"task": bind(AttentiveClassification), "frozen": ("backbone",)}
    state, program = compiled_step(fields, num_devices=1)
    assert "probe/keys/kernel" in state.weights
    assert FUSED_FORWARD in program
    assert FUSED_BACKWARD not in program
