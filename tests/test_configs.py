import chex
import jax
import jax.numpy as jnp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vidjax import UserError
from vidjax.config import bind, flatten, load_config, override, read_config_file, shipped_configs, to_call
from vidjax.data import Data
from vidjax.evaluation.forward import jit_forward
from vidjax.model.calls import Call
from vidjax.model.description import Description
from vidjax.parallel import sharding
from vidjax.training.experiment import Experiment
from vidjax.workflows.sweeps import sweep_runs

EVERY_CONFIG = [
    pytest.param(f"{name}:{variant}", marks=[pytest.mark.slow] * bool(variant))
    for name in shipped_configs()
    for variant in ("", *read_config_file(name).get("VARIANTS", ()))
]


def fields(name="vivit/finetune", **overrides):
    return flatten(to_call(load_config(name, overrides)))


@pytest.mark.parametrize("name", EVERY_CONFIG)
def test_every_config_builds_a_model_of_the_right_shape(name):
    # The size and patch that `vivit/finetune` would read from its checkpoint.
    from_source = {"backbone.size": "S"} if name.startswith("vivit/finetune") else {}
    if name == "vivit/finetune:dinov2":
        from_source["backbone.tubelet_size"] = (2, 14, 14)
    experiment = Experiment.from_config(load_config(name, from_source))
    description = Description(
        experiment.inputs, experiment.backbone, experiment.task, ("turn left", "turn right", "open door")
    )
    learner = experiment.learner(description, num_examples=1000)
    batch = jax.ShapeDtypeStruct((2, *learner.inputs.host_shape), learner.inputs.host_dtype)
    outputs = jax.eval_shape(
        jit_forward(description, sharding.make_mesh(1), jnp.bfloat16), learner.blueprint.shapes, batch
    )
    if learner.task.names_outputs:
        chex.assert_shape(outputs, (2, ..., len(learner.task.output_names)))
    else:
        chex.assert_shape(outputs, (2, learner.blueprint.assemble(learner.blueprint.shapes).backbone.width))


@pytest.mark.parametrize("name", shipped_configs())
def test_every_sweep_has_runs_that_differ(name):
    for sweep in read_config_file(name).get("SWEEPS", ()):
        runs = sweep_runs(name, sweep, {}, Data("data")).values()
        assert len({repr((flatten(to_call(config)), data)) for config, data in runs}) == len(runs) > 1


def test_the_papers_recipes():
    names = (
        "learning_rate",
        "num_epochs",
        "inputs.stride",
        "inputs.crop_size",
        "backbone.temporal_depth",
        "task.label_smoothing",
        "augment.mixup_alpha",
    )
    recipes = {
        "kinetics400": (0.1, 30, 2, 224, 4, 0, 0),
        "kinetics400:factorised_encoder": (0.05, 30, 2, 224, 4, 0, 0),
        "kinetics600": (0.05, 30, 2, 224, 24, 0, 0),
        "moments_in_time": (0.25, 10, 2, 224, 4, 0, 0),
        "epic_kitchens": (0.5, 50, 1, 224, 4, 0.2, 0.1),
        "something_something_v2": (0.4, 35, 1, 256, 4, 0.3, 0.3),
    }
    assert {recipe: tuple(map(fields(f"vivit/{recipe}").get, names)) for recipe in recipes} == recipes


@pytest.mark.parametrize(
    "name",
    [
        "vivit/finetune",
        "vivit/demo",
        "morphmlp/small",
        "morphmlp/segmentation_small",
        "cvrl/pretrain_small",
        "cvrl/probe_small",
        "cvrl/finetune_small",
    ],
)
def test_configs_for_any_folder_do_not_flip(name):
    assert not fields(name)["augment.flip"]


@pytest.mark.parametrize(
    ("field", "text", "value"),
    [
        ("num_steps", "1e3", 1000),
        ("clip_norm", "None", None),
        ("remat", "true", True),
        ("learning_rate", "1", 1.0),
        ("backbone.tubelet_size", "4,8,8", (4, 8, 8)),
        ("inputs.crop_size", "(96, 160)", (96, 160)),
        ("frozen", "backbone/embedding,head", ("backbone/embedding", "head")),
        ("init.source", "123", "123"),
        ("init", "None", None),
    ],
)
def test_flags_parse_as_the_fields_type(field, text, value):
    assert fields(**{field: text})[field] == value


type Window = int | None
type Depth = int


class Aliased:
    def __init__(self, window: Window = 4, stride: str | Window = 2, depth: Depth = 3):
        pass


def test_flags_parse_through_type_aliases():
    config = override(bind(Aliased), {"window": "None", "depth": "5"})
    assert (config.window, config.depth) == (None, 5)


def test_a_stored_none_stays_where_a_type_alias_takes_it():
    stored = Call(Aliased, {"window": None, "stride": None, "depth": None}).to_json()
    assert Call.from_json(stored, Aliased, [__name__]).arguments == {"window": None, "stride": None}


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(["batch_size", "frozen", "inputs.crop_size", "precision", "init"]),
    st.text("0123456789.,()-e aNon'\\", max_size=6),
)
def test_any_flag_is_parsed_or_refused_by_name(field, text):
    try:
        assert field in fields(**{field: text})
    except UserError as error:
        assert field in str(error)


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("vivit/fintune", {}, "Did you mean 'vivit/finetune'"),
        ("vivit/finetune:factorized_encoder", {}, "Did you mean 'factorised_encoder'"),
        ("vivit/finetune", {"batchsize": "2"}, "Did you mean 'batch_size'"),
        ("vivit/finetune", {"num_frames": "2"}, "Did you mean 'inputs.num_frames'"),
        ("vivit/finetune", {"seed.x": "2"}, "no field 'seed.x'"),
        ("vivit/finetune", {"batch_size": "0"}, "batch_size cannot be '0'"),
        ("vivit/finetune", {"batch_size": "2.5"}, "batch_size cannot be"),
        ("vivit/finetune", {"learning_rate": "nan"}, "learning_rate cannot be"),
        ("vivit/finetune", {"backbone.size": "XL"}, "'Ti', 'S', 'B', 'L' or 'H'"),
    ],
)
def test_mistakes_name_the_field(name, overrides, message):
    with pytest.raises(UserError, match=message):
        load_config(name, overrides)


def test_a_users_file_starts_from_a_shipped_config(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(
        "from vidjax.config import load_config\n"
        "def get_config(size='Ti'):\n"
        "    config = load_config(f'vivit/kinetics400:{size},factorised_encoder')\n"
        "    config.inputs.stride = 7\n"
        "    return config\n"
    )
    mine = fields(f"{path}:S")
    assert (mine["backbone.size"], mine["backbone.variant"], mine["inputs.stride"]) == (
        "S",
        "factorised_encoder",
        7,
    )


def test_the_length_of_a_run_follows_the_data_after_overrides():
    def steps(num_examples, **overrides):
        return Experiment.from_config(load_config("vivit/finetune", overrides)).total_steps(num_examples)

    assert (steps(8), steps(1000, num_epochs=4, batch_size=10), steps(1000, num_steps=3)) == (200, 400, 3)
