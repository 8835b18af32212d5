"""MLPs with another activation than the paper's GELU, or with a gate."""

from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx

from vidjax.errors import check_choice
from vidjax.layers import Dense, Mlp, Noise, TransformerShape

Activation = Literal[
    "gelu", "quick_gelu", "silu", "relu", "relu6", "squared_relu", "leaky_relu", "elu", "mish", "hard_swish",
    "sigmoid", "tanh", "identity",
]  # fmt: skip

_FUNCTIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "quick_gelu": lambda values: values * jax.nn.sigmoid(1.702 * values),
    "silu": jax.nn.silu,
    "relu": jax.nn.relu,
    "relu6": jax.nn.relu6,
    "squared_relu": lambda values: jnp.square(jax.nn.relu(values)),
    "leaky_relu": jax.nn.leaky_relu,
    "elu": jax.nn.elu,
    "mish": jax.nn.mish,
    "hard_swish": jax.nn.hard_swish,
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "identity": lambda values: values,
}


class ActivationMlp(Mlp):
    """The paper's MLP with a named activation. The default is CLIP's, and "gelu" is the model's own GELU."""

    def __init__(self, shape: TransformerShape, *, activation: Activation = "quick_gelu", rngs: nnx.Rngs):
        check_choice("activation", activation, Activation)
        super().__init__(shape, rngs=rngs)
        self.activation = activation

    def activate(self, hidden: jax.Array) -> jax.Array:
        if self.activation == "gelu":
            return super().activate(hidden)
        return _FUNCTIONS[self.activation](hidden)


class GatedMlp(ActivationMlp):
    """out(activation(gate(x)) * hidden(x)). With SiLU it is SwiGLU (Shazeer, 2020)."""

    def __init__(self, shape: TransformerShape, *, activation: Activation = "silu", rngs: nnx.Rngs):
        super().__init__(shape, activation=activation, rngs=rngs)
        self.gate = Dense(
            shape.width, shape.mlp_width, kernel_init=nnx.initializers.xavier_uniform(), rngs=rngs
        )

    def __call__(self, tokens: jax.Array, noise: Noise) -> jax.Array:
        normalised = self.norm(tokens)
        hidden = self.activate(self.gate(normalised)) * self.hidden(normalised)
        hidden = noise.at("hidden").dropout(hidden)
        return noise.at("out").dropout(self.out(hidden))
