"""Attention rollout (Abnar and Zuidema, 2020): how much each input token feeds the pooled features."""

import jax
import jax.numpy as jnp

from vidjax.layers import Noise
from vivit_jax.block import Attention
from vivit_jax.encoder import Encoder


def rollout(encoder: Encoder, patches: jax.Array, sequence_weights: jax.Array) -> jax.Array:
    """Follows the pooled output back to `patches` [B, ..., N, D], and returns their weights [B, ..., N].

    `sequence_weights` [B, ...] is the weight of each sequence. It starts on the class token if there is
    one, and otherwise evenly on the patches. Heads are averaged, and a residual passes half.
    """
    # Forwards, keeping each attention with its input.
    attentions: list[tuple[Attention, jax.Array]] = []
    tokens = encoder.block_inputs(patches, Noise())
    for block in encoder.blocks.unstacked():
        branch_input = tokens
        for step in block.steps:
            attentions.append((getattr(block, step.name), branch_input))
            branch_input = block.run_branch(step.name, branch_input, Noise())
        tokens = block(tokens, Noise())

    num_patches = patches.shape[-2]
    num_prefix = tokens.shape[-2] - num_patches
    index = jnp.arange(tokens.shape[-2])
    pooled_from = index == 0 if encoder.class_token is not None else (index >= num_prefix) / num_patches

    weights = sequence_weights[..., None] * pooled_from
    for attention, branch_input in reversed(attentions):
        weights = (weights + _back_through(attention, branch_input, weights)) / 2
    return weights[..., num_prefix:]


def _back_through(attention: Attention, tokens: jax.Array, weights: jax.Array) -> jax.Array:
    """Moves the outputs' weights [B, ..., N] to the tokens that they attended to."""
    query, key, value = attention.heads(tokens)
    # Attention is linear in its values, so its transpose moves the weights without forming the matrix.
    _, transpose = jax.vjp(lambda value: attention.mix(query, key, value, Noise()), value)
    (moved,) = transpose(jnp.broadcast_to(weights[..., None, None], value.shape).astype(value.dtype))
    return moved.mean(axis=(-2, -1))
