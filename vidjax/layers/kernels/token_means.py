"""Attention whose keys are also its values, with the logarithm of each softmax's denominator.

With that, softmaxes over parts of the tokens can be merged into one. cuDNN computes it, but gives it no
gradient. Here the gradient follows from the result: the derivative of log(sum of exp(q . x)) is

    dq . (the weighted mean of x) + q . (the weighted mean of dx).
"""

import jax
import jax.numpy as jnp

from vidjax.layers.kernels.platforms import by_platform
from vidjax.layers.kernels.tensor_cores import cudnn_takes


def weighted_token_means(query: jax.Array, tokens: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For query [B, N, heads, d] and tokens [B, M, heads, d], with the weights softmax(query . token).

    Returns the means [B, N, heads, d], and log(sum of exp(query . token)) as float32 [B, N, heads].
    """
    means, log_sums = _attend(query, tokens, tokens)
    fixed_query, fixed_tokens, fixed_means = jax.lax.stop_gradient((query, tokens, means))
    # These are the same means. They are never computed unless the tokens need a gradient.
    moving_means, _ = _attend(fixed_query, fixed_tokens, tokens)
    change = _dot(query, fixed_means) + _dot(fixed_query, moving_means)
    return means, jax.lax.stop_gradient(log_sums) + _zero_with_gradient(change)


def _attend(query: jax.Array, key: jax.Array, value: jax.Array) -> tuple[jax.Array, jax.Array]:
    is_fused = query.dtype == jnp.bfloat16 and cudnn_takes(query.shape[-1])
    return by_platform(query, key, value, default=_plain, cuda=_cudnn if is_fused else _plain)


def _plain(query: jax.Array, key: jax.Array, value: jax.Array) -> tuple[jax.Array, jax.Array]:
    scores = jnp.einsum("bnhd,bmhd->bnhm", query, key, preferred_element_type=jnp.float32)
    weights = jax.nn.softmax(scores).astype(value.dtype)
    return jnp.einsum("bnhm,bmhd->bnhd", weights, value), jax.nn.logsumexp(scores, axis=-1)


def _cudnn(query: jax.Array, key: jax.Array, value: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`jax.nn.dot_product_attention` calls this function too, but then rounds the logarithms to 16 bits."""
    from jax._src.cudnn.fused_attention_stablehlo import dot_product_attention

    attended, log_sums = dot_product_attention(query, key, value, scale=1.0, return_residual=True)
    return attended, log_sums.mT


def _dot(left: jax.Array, right: jax.Array) -> jax.Array:
    return (left.astype(jnp.float32) * right).sum(axis=-1)


@jax.custom_jvp
def _zero_with_gradient(values: jax.Array) -> jax.Array:
    return jnp.zeros_like(values)


_zero_with_gradient.defjvps(lambda tangent, _outputs, _values: tangent)
