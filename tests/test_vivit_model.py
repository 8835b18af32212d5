import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from tests.support import assert_close
from vidjax import UserError
from vidjax.model.blueprint import Blueprint, weights_of
from vidjax.tasks import Classifier
from vivit_jax import SIZES, ViViT
from vivit_jax.model import uniform_frame_indices

VARIANTS = ["spatio_temporal", "factorised_encoder", "factorised_self_attention", "factorised_dot_product"]
SMALL = {
    "input_shape": (4, 8, 12, 3),
    "tubelet_size": (2, 4, 4),
    "width": 16,
    "depth": 3,
    "num_heads": 2,
    "mlp_width": 24,
}
CLIPS = np.random.default_rng(0).normal(size=(3, 4, 8, 12, 3)).astype(np.float32)


def small(**arguments):
    blueprint = Blueprint(lambda rngs: ViViT(**SMALL | arguments, rngs=rngs))
    rng = np.random.default_rng(0)
    return blueprint.assemble(
        {name: jnp.array(rng.normal(0, 0.3, array.shape)) for name, array in blueprint.shapes.items()}
    )


@pytest.mark.parametrize(
    ("arguments", "count"),
    [
        ({"variant": "spatio_temporal"}, 88_954_000),
        ({"variant": "factorised_encoder"}, 115_062_928),
        ({"variant": "factorised_self_attention"}, 117_319_312),
        ({"variant": "factorised_dot_product"}, 88_952_464),
        ({"variant": "factorised_encoder", "temporal_depth": 0}, 86_696_080),
        ({"variant": "factorised_encoder", "pooling": "mean"}, 115_059_856),
        ({"size": "L"}, 307_508_624),
        ({"size": "L", "variant": "factorised_encoder", "temporal_depth": 24}, 606_827_920),
        ({"size": "H", "tubelet_size": (2, 14, 14)}, 636_945_040),
    ],
)
def test_parameter_counts_are_the_official_ones(arguments, count):
    assert (
        Blueprint(lambda rngs: Classifier(ViViT(**arguments, rngs=rngs), 400, rngs=rngs)).num_parameters
        == count
    )


@pytest.mark.parametrize("embedding", ["tubelet", "uniform_frames"])
@pytest.mark.parametrize(
    ("variant", "size"), [(v, s) for v in VARIANTS for s in SIZES if (v, s) != (VARIANTS[3], "Ti")]
)
def test_shapes_on_a_non_square_clip(variant, size, embedding):
    def features(clips):
        model = ViViT(
            input_shape=clips.shape[1:], variant=variant, size=size, embedding=embedding, rngs=nnx.Rngs(0)
        )
        return model(clips), model.unpooled(clips)

    pooled, unpooled = jax.eval_shape(features, jax.ShapeDtypeStruct((2, 6, 32, 80, 3), jnp.bfloat16))
    chex.assert_shape(pooled, (2, SIZES[size].width))
    chex.assert_shape(unpooled, (2, 3, 2, 5, SIZES[size].width))
    chex.assert_type([pooled, unpooled], jnp.bfloat16)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.slow
def test_scanning_and_remat_change_neither_outputs_nor_gradients(variant):
    model = small(variant=variant, temporal_depth=int(variant == "factorised_encoder"), stochastic_depth=0.5)
    results = []
    for scan_layers, remat in [(True, False), (False, True)]:
        model.set_attributes(scan_layers=scan_layers, remat=remat)
        results.append(
            nnx.jit(nnx.value_and_grad(lambda model: model(CLIPS, key=jax.random.key(1)).sum()))(model)
        )
    chex.assert_trees_all_close(*results, rtol=0, atol=2e-5)


def test_pruning_the_last_block_is_exact():
    model = small()
    tokens = model._embed(CLIPS)
    assert_close(model(CLIPS), model.encoder(tokens, model._noise(None))[:, 0], 1e-5)


@pytest.mark.parametrize("noise", ["dropout", "attention_dropout", "stochastic_depth"])
def test_noise_acts_only_with_a_key(noise):
    model = small(**{noise: 0.9})
    assert_close(model(CLIPS), small()(CLIPS), 1e-6)
    assert np.abs(model(CLIPS, key=jax.random.key(0)) - model(CLIPS)).max() > 1e-2


def test_stochastic_depth_drops_the_frames_of_a_clip_together():
    model = small(variant="factorised_encoder", stochastic_depth=0.5)
    features = model.unpooled(np.broadcast_to(CLIPS[0, 0], (16, 4, 8, 12, 3)), key=jax.random.key(0))
    assert_close(features[:, 0], features[:, 1], 1e-6)
    assert len(np.unique(features[:, 0, 0, 0, 0].round(4))) > 4


def test_fresh_weights_have_the_official_spread():
    weights = weights_of(
        Classifier(
            ViViT(input_shape=(4, 64, 64, 3), size="Ti", depth=2, rngs=nnx.Rngs(0)), 5, rngs=nnx.Rngs(0)
        )
    )
    blocks = "backbone/encoder/blocks/stacked"
    spreads = {
        "backbone/embedding/kernel": (2 * 16 * 16 * 3) ** -0.5,
        "backbone/encoder/positions": 0.02,
        f"{blocks}/attention/qkv/kernel": 192**-0.5,
        f"{blocks}/mlp/hidden/kernel": (2 / (192 + 768)) ** 0.5,
        f"{blocks}/mlp/hidden/bias": 1e-6,
        "backbone/encoder/class_token": 0,
        "head/kernel": 0,
    }
    for name, spread in spreads.items():
        assert weights[name].std() == pytest.approx(spread, rel=0.05), name
    assert not np.array_equal(*weights[f"{blocks}/attention/qkv/kernel"])


def test_uniform_sampling_keeps_exactly_the_frames_asked_for():
    assert uniform_frame_indices(32, 8) == (4, 7, 11, 14, 18, 21, 25, 28)
    for total in range(1, 40):
        for count in range(1, total + 1):
            indices = uniform_frame_indices(total, count)
            assert len(indices) == count
            assert 0 <= min(indices) <= max(indices) < total


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"input_shape": (4, 8, 14, 3)}, "width 14 is not a multiple of 4. Use 12 or 16"),
        ({"variant": "factorised_dot_product", "num_heads": 1}, "even"),
        ({"variant": "factorised_self_attention", "pooling": "cls"}, "no class token"),
        ({"variant": "factorized_encoder"}, "Did you mean 'factorised_encoder'"),
        ({"temporal_depth": 2}, "only to factorised_encoder"),
        ({"num_heads": 3}, "does not divide"),
        ({"dropout": 1.0}, "below 1"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(UserError, match=message):
        small(**arguments)


def test_a_clip_of_another_shape_or_of_bytes_is_refused():
    with pytest.raises(UserError, match="shape"):
        small()(CLIPS.swapaxes(2, 3))
    with pytest.raises(UserError, match="uint8"):
        small()(CLIPS.astype(np.uint8))
