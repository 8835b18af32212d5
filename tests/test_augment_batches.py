"""A batch is augmented as one, with the values that each clip would get from its own operations alone."""

import dm_pix
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import subjaxprs

from cvrl_jax import PairAugment
from cvrl_jax import colour as cvrl_colour
from tests.support import assert_close
from vidjax.augment import colour, edits
from vidjax.config import load_config, read_config_file, shipped_configs, to_call

KEY = jax.random.key(0)
CLIP = np.random.default_rng(0).random((2, 6, 7, 3), np.float32) ** np.float32([[[[1]]], [[[3]]]])
PLANES = np.moveaxis(CLIP, -1, 0)


def equations(jaxpr):
    yield from jaxpr.eqns
    for inner in subjaxprs(jaxpr):
        yield from equations(inner)


def test_no_shipped_augmentation_branches_or_loops_over_clips():
    calls = {}
    for name in shipped_configs():
        for variant in ("", *read_config_file(name).get("VARIANTS", ())):
            if config := load_config(f"{name}:{variant}").get("augment"):
                calls[repr(to_call(config))] = to_call(config)
    assert len(calls) > 10

    batch_size = 7
    targets = jax.ShapeDtypeStruct((batch_size, 2), jnp.float32)
    for description, call in calls.items():
        augment = call.build(class_names=["left", "right"])
        pair_axis = (2,) if isinstance(augment, PairAugment) else ()
        clips = jax.ShapeDtypeStruct((batch_size, *pair_axis, 2, 8, 8, 3), jnp.float32)
        for equation in equations(jax.make_jaxpr(augment)(KEY, clips, targets).jaxpr):
            assert equation.primitive.name != "cond", description
            if equation.primitive.name == "while":  # Only to sample mixup's weight, by rejection.
                assert all(operand.aval.size == 1 for operand in equation.invars), description
            if equation.primitive.name == "scan":  # RandAugment loops over its operations.
                assert equation.params["length"] % batch_size, description


def test_vivit_jitter_equals_dm_pix():
    def reference(key):
        brightness, saturation, contrast, hue = jax.random.uniform(key, (4,), minval=-1, maxval=1)
        clip = jnp.clip(CLIP + brightness * 32 / 255, 0, 1)
        clip = dm_pix.adjust_saturation(clip, 1 + 0.4 * saturation)
        clip = jnp.clip(dm_pix.adjust_contrast(clip, 1 + 0.4 * contrast), 0, 1)
        return dm_pix.adjust_hue(clip, 0.2 * hue)

    def ours(key):
        return colour.from_planes(colour.colour_jitter(key, PLANES))

    keys = jax.random.split(KEY, 20)
    assert_close(jax.jit(jax.vmap(ours))(keys), jax.jit(jax.vmap(reference))(keys), 1e-5)


def test_cvrl_jitter_equals_its_four_changes_in_each_of_the_24_orders():
    def reference(key):
        order_key, amounts_key = jax.random.split(key)
        amounts = jax.random.uniform(amounts_key, (4,), minval=-1, maxval=1)
        changes = [
            lambda planes: cvrl_colour.brightness(planes, 1 + 0.8 * amounts[0]),
            lambda planes: colour.contrast(planes, 1 + 0.8 * amounts[1]),
            lambda planes: colour.saturation(planes, 1 + 0.8 * amounts[2]),
            lambda planes: colour.hue(planes, 0.2 * amounts[3]),
        ]
        order = jax.random.permutation(order_key, 4)
        planes = jax.lax.fori_loop(0, 4, lambda i, planes: jax.lax.switch(order[i], changes, planes), PLANES)
        return colour.from_planes(planes), order

    def ours(key):
        return colour.from_planes(cvrl_colour.jitter(key, 1.0, PLANES))

    keys = jax.random.split(KEY, 300)
    expected, orders = jax.lax.map(reference, keys)
    assert len(np.unique(orders, axis=0)) == 24
    assert_close(jax.jit(jax.vmap(ours))(keys), expected, 1e-5)


def test_only_the_clips_that_need_a_histogram_are_counted():
    planes = np.uint8(PLANES * 256)
    counts = jax.jit(jax.vmap(edits.histogram, (None, 0)))(planes, np.array([True, False]))
    assert np.array_equal(counts[0], [np.bincount(plane.ravel(), minlength=256) for plane in planes])
    assert not counts[1].any()
