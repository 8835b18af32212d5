import json
import tarfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import cvrl_jax
from cvrl_jax import R3D, Contrastive, info_nce
from cvrl_jax.converting.layouts import official_block
from cvrl_jax.loss import contrast_metrics
from cvrl_jax.model import Bottleneck
from tests.support import REFERENCE, assert_close
from vidjax import UserError
from vidjax.converting.ledger import Ledger
from vidjax.data.tensorflow_import import import_tensorflow
from vidjax.model.blueprint import Blueprint, weights_of

CASES = REFERENCE / "cvrl"
NORM_NAMES = {"gamma": "scale", "beta": "bias", "moving_mean": "mean", "moving_variance": "variance"}


def arrays(case, name):
    return dict(np.load(CASES / case / f"{name}.npz"))


@pytest.fixture(scope="module")
def official():
    """The weights of the R3D-50 case, drawn as they were for the official code."""
    random, weights = np.random.RandomState(1101), {}
    for line in (CASES / "r3d50" / "variables.txt").read_text().splitlines():
        name, sizes = line.split()
        shape = tuple(map(int, sizes.split(",")))
        rules = {
            "kernel": (0, np.sqrt(6 / np.prod(shape[:-1]))),
            "_norm3/gamma": (0.3, 0.1),
            "gamma": (1, 0.3),
            "moving_variance": (1, 0.4),
            "": (0, 0.2),
        }
        centre, spread = next(rule for ending, rule in rules.items() if name.endswith(ending))
        weights[name] = (centre + spread * random.uniform(-1, 1, shape)).astype("f")
    for name, ends in json.loads((CASES / "r3d50" / "case.json").read_text())["weight_checks"].items():
        assert_close(weights[name].ravel()[[0, -1]], list(ends.values()), 1e-7)
    return weights


@pytest.fixture(scope="module")
def r3d50(official, tmp_path_factory):
    """Read from an archive like the released ones."""
    tf, folder = import_tensorflow(), tmp_path_factory.mktemp("official")
    (folder / "r3d").mkdir()
    names = [f"{name}/.ATTRIBUTES/VARIABLE_VALUE" for name in (*official, "save_counter")] + [
        "_CHECKPOINTABLE_OBJECT_GRAPH"
    ]
    tf.raw_ops.SaveV2(
        prefix=str(folder / "r3d" / "backbone-1"),
        tensor_names=names,
        shape_and_slices=[""] * len(names),
        tensors=[*official.values(), np.int64(1), b"graph"],
    )
    (folder / "r3d" / "checkpoint").write_text('model_checkpoint_path: "backbone-1"\n')
    with tarfile.open(folder / "r3d.tar.gz", "w:gz", compresslevel=0) as archive:
        archive.add(folder / "r3d", "r3d")
    return folder


@pytest.mark.parametrize("source", ["r3d.tar.gz", "r3d", "r3d/backbone-1"])
def test_the_official_checkpoint_opens_however_it_is_named(r3d50, official, source):
    model = cvrl_jax.from_pretrained(r3d50 / source)
    assert (model.mean, model.std, model.padding) == ((0, 0, 0), (1, 1, 1), "same")
    assert np.array_equal(
        model.stages[2][1].expand.conv.kernel[...],
        official["backbone/layer_with_weights-10/_expand_conv/kernel"],
    )


@pytest.mark.parametrize(("mode", "tolerance"), [("eval", 1e-4), ("train", 2e-3)])
def test_r3d50_and_its_head_match_the_official_ones(r3d50, official, mode, tolerance):
    weights = {
        f"backbone/{name}": array
        for name, array in weights_of(cvrl_jax.from_pretrained(r3d50 / "r3d")).items()
    }

    def head_name(name):
        number, part = name.removeprefix("model/layer_with_weights-").split("/")
        index, is_norm = divmod(int(number) - 1, 2)
        return f"projection/{'norms' if is_norm else 'layers'}/{index}/{NORM_NAMES.get(part, part)}"

    weights |= {head_name(name): array for name, array in official.items() if name.startswith("model/")}
    plan = Blueprint(lambda rngs: Contrastive(class_names=()).build_model(R3D(rngs=rngs), rngs))
    assert plan.num_parameters == 44_535_744
    expected = arrays("r3d50", "outputs")

    @jax.jit
    def everything(weights, clips):
        model = plan.assemble(weights, jax.random.key(0) if mode == "train" else None)
        maps = model.backbone.feature_maps(clips)
        features = maps[-1].mean((1, 2, 3))
        results = {"features": features, "projection": model.projection(features)}
        results |= {f"res{stage}_first2": level[0, ..., :2] for stage, level in enumerate(maps, 2)}
        results |= {f"res{stage}_mean": level.mean((0, 1, 2, 3)) for stage, level in enumerate(maps[:3], 2)}
        return results, weights_of(model, nnx.BatchStat)

    results, statistics = everything(weights, arrays("r3d50", "inputs")["video_uint8"] / np.float32(255))
    for name, array in results.items():
        assert_close(array, expected[f"{mode}/{name}"], tolerance)
    if mode == "train":
        assert_close(info_nce(results["projection"], 0.1), expected["train/contrastive_loss"], tolerance)
        decay = sum(
            np.square(array).sum(dtype=float) for name, array in weights.items() if name.endswith("/kernel")
        )
        assert_close(1e-6 * decay / 2, expected["train/reg_loss"], 1e-6)
        updated = [name.removeprefix("updated/") for name in expected if name.startswith("updated/")]
        assert len(updated) == 6
        for name in updated:
            (ours,) = (key for key in statistics if np.array_equal(weights[key], official[name]))
            assert_close(statistics[ours][:64], expected[f"updated/{name}"], 1e-4)


@pytest.mark.parametrize("mode", ["eval", "train"])
def test_bottlenecks_match_the_official_ones(mode):
    ledger, values = Ledger("case", arrays("bottleneck", "weights")), arrays("bottleneck", "inputs")["x"]
    expected = arrays("bottleneck", "outputs")
    for name, inputs, options in (
        ("block0", 6, {"temporal_kernel": 3, "stride": 2}),
        ("block1", 12, {"temporal_kernel": 1, "stride": 1}),
    ):
        plan = Blueprint(
            lambda rngs, inputs=inputs, options=options: Bottleneck(inputs, 3, **options, rngs=rngs)
        )
        block = plan.assemble(official_block(ledger, name), jax.random.key(0) if mode == "train" else None)
        values = nnx.jit(Bottleneck.__call__)(block, values)
        assert_close(values, expected[f"{mode}/{name}"], 2e-5)
        for number, part in enumerate((block.shortcut, block.temporal, block.spatial, block.expand)):
            if part and mode == "train":
                assert_close(part.norm.mean[...], expected[f"updated/{name}/_norm{number}/moving_mean"], 2e-5)
                assert_close(
                    part.norm.variance[...], expected[f"updated/{name}/_norm{number}/moving_variance"], 2e-5
                )


def test_the_loss_and_its_gradient_match_the_official_ones():
    projections, expected = arrays("loss", "inputs")["projections"], arrays("loss", "outputs")
    loss, gradient = jax.value_and_grad(info_nce)(projections, 0.1)
    metrics = contrast_metrics(projections, 0.1)
    assert_close(
        [loss, *metrics.values()],
        [expected[name] for name in ("contrastive_loss", "contrast_acc", "contrast_entropy")],
        1e-5,
    )
    assert_close(gradient, expected["grad_projections"], 1e-5)
    assert_close(info_nce(np.ones((8, 3))), 2 * np.log(7), 1e-5)
    with pytest.raises(UserError, match="no negatives"):
        info_nce(projections[:2])


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({}, 31_672_128),
        ({"depth": 101}, 59_577_152),
        ({"depth": 152, "stem_width": 128}, 327_749_248),
        ({"input_shape": (224, 224, 3)}, 23_508_032),
    ],
)
def test_parameter_counts(options, count):
    assert Blueprint(lambda rngs: R3D(**options, rngs=rngs)).num_parameters == count


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"backbone/layer_with_weights-6/_norm2/beta": None},
            "no tensor backbone/layer_with_weights-6/_norm2/beta",
        ),
        ({"backbone/layer_with_weights-6/_norm2/beta": np.ones(3)}, "does not fit the model"),
        ({"backbone/layer_with_weights-6/_se/kernel": np.ones(3)}, "no place for"),
        ({"backbone/layer_with_weights-0/kernel": None}, "neither an R3D nor a ResNet"),
    ],
)
def test_a_checkpoint_that_does_not_match(official, change, message, tmp_path):
    np.savez(
        tmp_path / "w.npz",
        **{name: array for name, array in (official | change).items() if array is not None},
    )
    with pytest.raises(UserError, match=message):
        cvrl_jax.from_pretrained(tmp_path / "w.npz")


@pytest.mark.download
@pytest.mark.parametrize("source", ["timm/resnet50.a1_in1k", "microsoft/resnet-50"])
def test_an_inflated_resnet_gives_its_sources_features_on_a_still_clip(source):
    expected = np.load(CASES / "public_resnets.npz")
    picture = np.random.RandomState(0).normal(size=(1, 1, 96, 128, 3)).astype("f")
    model = cvrl_jax.from_pretrained(source, kernel_init="central_frame")
    features, logits = nnx.jit(lambda model, clips: (model.backbone(clips), model(clips)))(
        model, picture.repeat(6, axis=1)
    )
    assert_close(features, expected[f"{source}/features"], 1e-3)
    assert_close(logits, expected[f"{source}/logits"], 1e-3)
    repeated = cvrl_jax.from_pretrained(source).backbone.stem.conv.kernel[...]
    assert_close(repeated, jnp.broadcast_to(model.backbone.stem.conv.kernel[2] / 5, repeated.shape), 1e-7)
    assert model.mean == (0.485, 0.456, 0.406)


@pytest.mark.download
def test_a_resnet_of_basic_blocks_is_refused():
    with pytest.raises(UserError, match="basic blocks"):
        cvrl_jax.from_pretrained("timm/resnet18.a1_in1k")
