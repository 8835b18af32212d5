"""3-D convolutions as 2-D ones, and max pooling without a scatter, for GPUs.

Tensor cores want channels last. XLA gives cuDNN that layout in 2-D only: it runs a 3-D convolution channels
first, and transposes the activations and their gradients before and after each one.
"""

from collections.abc import Callable

import einops
import jax
import jax.numpy as jnp
import numpy as np

from vidjax.layers.kernels.convolution import Margins, Triple, patches, shifted_copies
from vidjax.layers.kernels.tensor_cores import CHANNEL_GROUP
from vidjax.layers.matmuls import precision_of


def conv3d_as_2d(
    clips: jax.Array, kernel: jax.Array, strides: Triple, margins: Margins, *, plain: Callable[..., jax.Array]
) -> jax.Array:
    """Convolves [B, T, H, W, C] with [t, h, w, C, D]. Shapes that would gain nothing go to `plain`."""
    t, h, w, in_channels, _ = kernel.shape
    if (h, w) == (1, 1) and strides[1:] == (1, 1):
        return _along_time(clips, kernel, strides, margins)
    if in_channels < CHANNEL_GROUP:
        return _space_to_depth(clips, kernel, strides, margins)
    if t == 1 and strides[0] == 1:
        return _each_frame(clips, kernel[0], strides[1:], margins[1:])
    return plain(clips, kernel)


def max_pool_by_index(clips: jax.Array, size: Triple, strides: Triple, margins: Margins) -> jax.Array:
    """Keeps one byte for each result: where in its window the maximum was.

    XLA's own gradient searches the windows again, writes an int32 for each axis, and scatters with atomics.
    """

    def candidates(clips: jax.Array, padding: float) -> list[jax.Array]:
        padded = jnp.pad(clips, [(0, 0), *margins, (0, 0)], constant_values=padding)
        return shifted_copies(padded, size, strides)

    def search(clips: jax.Array) -> tuple[jax.Array, jax.Array]:
        best, *others = candidates(clips, -jnp.inf)
        winner = jnp.zeros(best.shape, np.min_scalar_type(len(others)))
        for index, other in enumerate(others, start=1):
            winner = jnp.where(other > best, index, winner)
            best = jnp.maximum(best, other)
        return best, winner

    @jax.custom_jvp
    def pool(clips: jax.Array) -> jax.Array:
        return search(clips)[0]

    @pool.defjvp
    def pool_jvp(inputs: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
        # The barrier makes XLA store the index, rather than each comparison that led to it.
        best, winner = jax.lax.optimization_barrier((pool(*inputs), search(*inputs)[1]))
        return best, jax.lax.select_n(winner, *candidates(*tangents, 0))

    return pool(clips)


def _along_time(clips: jax.Array, kernel: jax.Array, strides: Triple, margins: Margins) -> jax.Array:
    """A clip is an image whose rows are its frames."""
    images = einops.rearrange(clips, "b t h w c -> b t (h w) c")
    outputs = _conv2d(images, kernel[:, 0], (strides[0], 1), [margins[0], (0, 0)])
    return einops.rearrange(outputs, "b t (h w) d -> b t h w d", h=clips.shape[2])


def _each_frame(clips: jax.Array, kernel: jax.Array, strides: tuple[int, int], margins: Margins) -> jax.Array:
    """The batch stays the major part of the merged axis, so each device keeps its own examples."""
    frames = einops.rearrange(clips, "b t h w c -> (b t) h w c")
    outputs = _conv2d(frames, kernel, strides, margins)
    return einops.rearrange(outputs, "(b t) h w d -> b t h w d", t=clips.shape[1])


def _space_to_depth(clips: jax.Array, kernel: jax.Array, strides: Triple, margins: Margins) -> jax.Array:
    """For a stem, whose few channels would leave the tensor cores idle.

    The frames under the kernel become channels, and so does each cell of stride x stride pixels. R3D's 5x7x7
    kernel of stride 2 over 3 channels becomes a 4x4 kernel of stride 1 over 60.
    """
    t, h, w, _, _ = kernel.shape
    time_stride, row_stride, column_stride = strides
    cell = {"p": row_stride, "q": column_stride}

    # The kernel grows to whole cells with zeros. The clip grows or shrinks to the cells that are read.
    kernel = jnp.pad(kernel, [(0, 0), (0, -h % row_stride), (0, -w % column_stride), (0, 0), (0, 0)])
    padding = [(0, 0, 0), (*margins[0], 0)]
    for axis, side in ((1, h), (2, w)):
        length = clips.shape[axis + 1]
        before, after = margins[axis]
        last_window = (before + length + after - side) // strides[axis] * strides[axis]
        padding.append((before, last_window + kernel.shape[axis] - before - length, 0))
    padded = jax.lax.pad(clips, jnp.zeros((), clips.dtype), [*padding, (0, 0, 0)])

    cells = einops.rearrange(padded, "b t (h p) (w q) c -> b t h w (p q c)", **cell)
    cells = patches(cells, (t,), (time_stride,))  # [B, T', rows, columns, t * p * q * C]
    kernel = einops.rearrange(kernel, "t (h p) (w q) c d -> h w (t p q c) d", **cell)

    spare_channels = (0, -cells.shape[-1] % CHANNEL_GROUP)
    cells = jnp.pad(cells, [(0, 0)] * 4 + [spare_channels])
    kernel = jnp.pad(kernel, [(0, 0), (0, 0), spare_channels, (0, 0)])
    return _each_frame(cells, kernel, (1, 1), [(0, 0), (0, 0)])


def _conv2d(images: jax.Array, kernel: jax.Array, strides: tuple[int, int], margins: Margins) -> jax.Array:
    return jax.lax.conv_general_dilated(
        images,
        kernel,
        strides,
        margins,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        precision=precision_of(images, kernel),
    )
