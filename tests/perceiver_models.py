"""Small Perceivers with random weights."""

import jax.numpy as jnp
import numpy as np

from perceiver_jax import (
    Modality,
    Perceiver,
    Tokens,
)
from vidjax.model.blueprint import Blueprint

SMALL = {
    "num_latents": 5,
    "width": 16,
    "num_cross_attends": 2,
    "num_towers": 2,
    "tower_depth": 1,
    "num_heads": 2,
}


class AsTheyAre(Modality):
    """A user's own modality: the input is already tokens."""

    def __init__(self, *, input_shape, rngs):
        self.channels = input_shape[-1]

    def __call__(self, inputs, key):
        return [Tokens.unstructured(inputs)]


def normal(*shape, seed=0):
    return jnp.asarray(np.random.default_rng(seed).normal(size=shape), jnp.float32)


def with_random_weights(make):
    blueprint = Blueprint(make)
    return blueprint.assemble(
        {
            name: 0.3 * normal(*array.shape, seed=seed)
            for seed, (name, array) in enumerate(blueprint.shapes.items())
        }
    )


def small(input_shape, modality, **arguments):
    return with_random_weights(
        lambda rngs: Perceiver(input_shape=input_shape, modality=modality, **SMALL | arguments, rngs=rngs)
    )
