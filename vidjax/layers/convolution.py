"""3-D convolution and max pooling over clips [B, T, H, W, C]."""

import functools
from typing import Literal

import jax
from flax import nnx

from vidjax.layers.kernels.convolution import Margins, Triple, conv3d_as_matmuls, max_pool_as_selects
from vidjax.layers.kernels.cpu_matmul import cpu_matmul
from vidjax.layers.kernels.gpu_convolution import conv3d_as_2d, max_pool_by_index
from vidjax.layers.kernels.platforms import by_platform
from vidjax.layers.matmuls import matmul, precision_of

__all__ = ["Conv3d", "Padding", "Triple", "conv3d", "max_pool"]

# "same" is TensorFlow's, with the smaller half first. "symmetric" is PyTorch's k // 2 on both sides.
Padding = Literal["same", "symmetric"]


class Conv3d(nnx.Module):
    """Maps `inputs` channels to `outputs` channels. It has a bias only if given a `bias_init`."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: Triple,
        strides: Triple = (1, 1, 1),
        *,
        padding: Padding = "symmetric",
        kernel_init: nnx.Initializer = nnx.initializers.lecun_normal(),  # noqa: B008
        bias_init: nnx.Initializer | None = None,
        rngs: nnx.Rngs,
    ):
        self.strides = strides
        self.padding = padding
        self.kernel = nnx.Param(kernel_init(rngs.params(), (*size, inputs, outputs)))
        self.bias = nnx.Param(bias_init(rngs.params(), (outputs,))) if bias_init else None

    def __call__(self, clips: jax.Array) -> jax.Array:
        outputs = conv3d(clips, self.kernel[...].astype(clips.dtype), self.strides, self.padding)
        return outputs if self.bias is None else outputs + self.bias[...].astype(clips.dtype)


def conv3d(
    clips: jax.Array, kernel: jax.Array, strides: Triple = (1, 1, 1), padding: Padding = "same"
) -> jax.Array:
    """Convolves [B, T, H, W, C] with [t, h, w, C, D], padding with zeros."""
    if kernel.shape[:3] == (1, 1, 1) and max(strides) == 1:
        return by_platform(clips, kernel[0, 0, 0], default=matmul, cpu=cpu_matmul)
    margins = _margins(clips.shape[1:4], kernel.shape[:3], strides, padding)
    plain = functools.partial(_plain_conv3d, strides=strides, margins=margins)
    return by_platform(
        clips,
        kernel,
        default=plain,
        cpu=functools.partial(conv3d_as_matmuls, strides=strides, margins=margins),
        cuda=functools.partial(conv3d_as_2d, strides=strides, margins=margins, plain=plain),
    )


def _plain_conv3d(clips: jax.Array, kernel: jax.Array, strides: Triple, margins: Margins) -> jax.Array:
    return jax.lax.conv_general_dilated(
        clips,
        kernel,
        strides,
        margins,
        dimension_numbers=("NTHWC", "THWIO", "NTHWC"),
        precision=precision_of(clips, kernel),
    )


def max_pool(clips: jax.Array, size: Triple, strides: Triple, padding: Padding) -> jax.Array:
    """Over [B, T, H, W, C]. Padding never wins, and of equal values the first gets the gradient."""
    margins = _margins(clips.shape[1:4], size, strides, padding)
    return by_platform(
        clips,
        default=lambda clips: nnx.max_pool(clips, size, strides, margins),
        cpu=functools.partial(max_pool_as_selects, size=size, strides=strides, margins=margins),
        cuda=functools.partial(max_pool_by_index, size=size, strides=strides, margins=margins),
    )


def _margins(lengths: tuple[int, ...], size: tuple[int, ...], strides: Triple, padding: Padding) -> Margins:
    if padding == "same":
        return jax.lax.padtype_to_pads(lengths, size, strides, "SAME")
    return [(side // 2, side // 2) for side in size]
