"""`vidjax plan --compile`, with XLA's real CUDA compiler and no GPU. `make test-compile` runs it."""

import re

import pytest

from tests.compiler import needs_compiler
from tests.test_planning import figure
from vidjax.config import load_config, shipped_configs
from vidjax.hardware import ACCELERATORS
from vidjax.training.experiment import Experiment
from vidjax.training.planning import Planner, describe_without_data

pytestmark = [pytest.mark.compiler, needs_compiler]

# A user's backbone on which XLA fails one of its own checks: it calls cuDNN's convolution with no kernel.
ABORTING_CONFIG = """
import jax
from flax import nnx
from vidjax.config import bind, load_config

class Malformed(nnx.Module):
    width = 3

    def __init__(self, *, input_shape, rngs):
        pass

    def __call__(self, clips, *, key=None):
        colours = clips.mean((1, 2, 3))
        result = jax.ShapeDtypeStruct(colours.shape, colours.dtype)
        return jax.ffi.ffi_call("__cudnn$convForward", result)(colours)

def get_config():
    config = load_config("vivit/demo", {"batch_size": 8})
    config.backbone = bind(Malformed)
    return config
"""


def assert_compiles_and_fits(output):
    assert output.endswith("It fits.\n")
    compiled = output.partition("memory on each device, compiled")[2]
    state = figure(output, "weights") + figure(output, "optimiser")
    # Each figure is rounded to 0.01.
    assert state - 0.02 <= figure(compiled, "train step") <= figure(compiled, "usable")
    assert state - 0.02 <= figure(compiled, "evaluation") <= figure(compiled, "usable")


@pytest.mark.parametrize(
    "arguments",
    [
        "perceiver/imagenet --config.batch_size=8",
        # A stage's blocks are alike, and all 19 would take several minutes to compile.
        "morphmlp/kinetics400 --config.batch_size=8 --config.backbone.depths=(1,1,2,1)",
        "cvrl/pretrain_kinetics400 --config.batch_size=8",
        "vivit/kinetics400 --devices 8 --config.fsdp=4",
        "vivit/kinetics400:factorised_encoder --config.batch_size=8",
        "vivit/kinetics400:factorised_self_attention --config.batch_size=8",
        "vivit/kinetics400:factorised_dot_product --config.batch_size=8",
    ],
)
def test_each_family_and_variant_compiles_for_an_h100(command, arguments):
    assert_compiles_and_fits(command("plan", "--compile", "--config", *arguments.split()).out)


def test_the_compiler_decides_what_fits_and_checks_the_advice(command):
    arguments = ["plan", "--compile", "--config", "vivit/kinetics400", "--config.backbone.depth=3"]
    arguments += ["--config.augment=None", "--accelerator", "l4", "--memory", 12]
    output = command(*arguments, status=1).out
    compiled = output.partition("memory on each device, compiled")[2]
    advice = re.search(r"does not fit. With --config.accumulation_steps=\d+ it takes ([\d.]+) GB", output)
    assert float(advice[1]) <= figure(compiled, "usable") < figure(compiled, "train step")


def test_an_abort_becomes_one_line(command, tmp_path):
    (tmp_path / "malformed.py").write_text(ABORTING_CONFIG)
    error = command("plan", "--compile", "--config", tmp_path / "malformed.py", status=1).err
    assert re.fullmatch(r"vidjax: The compiler aborted on the train step, .*Check failed.*\n", error)


@pytest.mark.every_config
@pytest.mark.parametrize("name", shipped_configs())
def test_every_config_compiles_and_fits(command, name):
    """As shipped, on the fewest H100s of 1, 8 and 64 on which its estimate leaves a third to spare."""
    experiment = Experiment.from_config(load_config(name))
    description = describe_without_data(experiment)
    for num_devices in (1, 8, 64):
        planner = Planner(experiment, description, ACCELERATORS["h100"], num_devices)
        if planner.total(planner.layout) < planner.budget * 2 / 3:
            break
    output = command("plan", "--compile", "--config", name, "--devices", num_devices).out
    print(output)
    assert_compiles_and_fits(output)
