"""Which tokens attend to which, in each of the four models (section 3.3)."""

import dataclasses
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp

from vidjax.layers import AttentionPattern, Noise

AttentionOrder = Literal["space_time", "time_space"]

# Applies `attend`, which works along the N of [B, ..., N, heads, d], to a query, key and value.
type Factorisation = Callable[[AttentionPattern, jax.Array, jax.Array, jax.Array, Noise], jax.Array]


def over_sequence(
    attend: AttentionPattern, query: jax.Array, key: jax.Array, value: jax.Array, noise: Noise
) -> jax.Array:
    """Each token attends to its own sequence: the whole clip, or one time of [B, time, space, heads, d]."""
    return attend(query, key, value, noise)


def over_time(
    attend: AttentionPattern, query: jax.Array, key: jax.Array, value: jax.Array, noise: Noise
) -> jax.Array:
    """Each token of [B, time, space, heads, d] attends to the same place at all times."""
    attended = attend(query.swapaxes(1, 2), key.swapaxes(1, 2), value.swapaxes(1, 2), noise)
    return attended.swapaxes(1, 2)


def over_time_and_space(
    attend: AttentionPattern, query: jax.Array, key: jax.Array, value: jax.Array, noise: Noise
) -> jax.Array:
    """Half of the heads attend over time, and half over space.

    The paper puts the spatial heads first. Here time is first, as in the official code.
    """
    time_query, space_query = jnp.split(query, 2, axis=-2)
    time_key, space_key = jnp.split(key, 2, axis=-2)
    time_value, space_value = jnp.split(value, 2, axis=-2)
    temporal = over_time(attend, time_query, time_key, time_value, noise.at("time"))
    spatial = over_sequence(attend, space_query, space_key, space_value, noise.at("space"))
    return jnp.concatenate([temporal, spatial], axis=-2)


@dataclasses.dataclass(frozen=True)
class AttentionStep:
    """One of the attentions that a block runs before its MLP.

    Attributes:
        name: the block's attribute for it, and so the name of its weights.
        noise_site: where it draws its dropout and stochastic depth.
    """

    name: str
    noise_site: str
    factorisation: Factorisation


def attention_steps(variant: str, order: AttentionOrder) -> tuple[AttentionStep, ...]:
    """The attentions of each block, in the order in which they run."""
    if variant == "factorised_self_attention":  # Model 3: two attentions, each with its own weights.
        space = AttentionStep("attention", "space", over_sequence)  # Equation 4.
        time = AttentionStep("temporal_attention", "time", over_time)  # Equation 5.
        return (space, time) if order == "space_time" else (time, space)
    if variant == "factorised_dot_product":  # Model 4: one attention, whose heads are split.
        return (AttentionStep("attention", "attention", over_time_and_space),)
    return (AttentionStep("attention", "attention", over_sequence),)  # Models 1 and 2.
