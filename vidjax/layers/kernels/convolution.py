"""Max pooling, and convolution as matmuls over patches (im2col), for CPUs. XLA's own are slower there."""

import functools
import itertools

import jax
import jax.numpy as jnp

from vidjax.layers.batch_axis import per_shard
from vidjax.layers.kernels.cpu_matmul import cpu_matmul
from vidjax.layers.kernels.custom_gradient import Arrays, custom_gradient
from vidjax.layers.kernels.grouping import largest_divisor
from vidjax.layers.kernels.winograd import suits_winograd, winograd

type Triple = tuple[int, int, int]  # (time, height, width)
type Margins = list[tuple[int, int]]  # The padding before and after each of those axes.

# So many values of patches are multiplied at a time. They then stay in the cache.
_BLOCK_VALUES = 2_000_000


def conv3d_as_matmuls(clips: jax.Array, kernel: jax.Array, strides: Triple, margins: Margins) -> jax.Array:
    """Convolves [B, T, H, W, C] with [t, h, w, C, D]."""
    if suits_winograd(clips, kernel, strides):
        return per_shard(winograd, clips, shared=(kernel,))
    if kernel.shape[1:3] == (1, 1):
        # Along time alone, the patches are no larger than a few copies of the clip.
        padded = jnp.pad(clips, [(0, 0), *margins, (0, 0)])
        return cpu_matmul(patches(padded, kernel.shape[:3], strides), kernel.reshape(-1, kernel.shape[-1]))
    convolve = functools.partial(_convolve, strides=strides, margins=margins)
    return per_shard(convolve, clips, shared=(kernel,))


def _convolve(clips: jax.Array, kernel: jax.Array, strides: Triple, margins: Margins) -> jax.Array:
    """Folds the kernel's time axis into the channels, which leaves a 2-D convolution of each frame."""
    t, h, w, _, out_channels = kernel.shape
    time_stride, row_stride, column_stride = strides
    padded = jnp.pad(clips, [(0, 0), *margins, (0, 0)])
    frames = patches(padded, (t,), (time_stride,))  # [B, T', H, W, t * C]
    matrix = kernel.transpose(1, 2, 0, 3, 4).reshape(-1, out_channels)  # [h * w * t * C, D]

    batch_size, num_frames, height, width, _ = frames.shape
    values_per_frame = height * width // (row_stride * column_stride) * len(matrix)
    # Each group of frames reads the whole kernel, so one much smaller than the kernel would gain nothing.
    budget = max(_BLOCK_VALUES, 4 * matrix.size)

    @jax.checkpoint  # The patches are many times the size of the frames, and quick to gather again.
    def convolve_group(group: jax.Array) -> jax.Array:
        if values_per_frame <= 2 * budget:
            return cpu_matmul(_gathered_patches(group, (h, w), (row_stride, column_stride)), matrix)
        # One frame's patches would not fit in the cache, so the kernel's rows go one at a time.
        row_patches = _gathered_patches(group, (1, w), (1, column_stride))
        rows = shifted_copies(row_patches, (h,), (row_stride,))
        return functools.reduce(jnp.add, map(cpu_matmul, rows, jnp.split(matrix, h)))

    group_size = largest_divisor(batch_size * num_frames, at_most=budget // values_per_frame)
    groups = frames.reshape(-1, group_size, *frames.shape[2:])
    outputs = jax.lax.map(convolve_group, groups) if len(groups) > 1 else convolve_group(groups[0])
    return outputs.reshape(batch_size, num_frames, *outputs.shape[-3:])


def max_pool_as_selects(clips: jax.Array, size: Triple, strides: Triple, margins: Margins) -> jax.Array:
    """XLA's CPU backend runs the gradient of its own max pooling as a scalar loop, on one core."""
    padded = jnp.pad(clips, [(0, 0), *margins, (0, 0)], constant_values=-jnp.inf)
    candidates = shifted_copies(padded, size, strides)
    return functools.reduce(lambda best, other: jnp.where(other > best, other, best), candidates)


def _gathered_patches(frames: jax.Array, size: tuple[int, int], strides: tuple[int, int]) -> jax.Array:
    """The `patches` of [N, H, W, C]. A gather copies each row of a patch in one piece."""
    count, height, width, channels = frames.shape

    def forward(frames: jax.Array) -> tuple[jax.Array, Arrays]:
        tops = jnp.arange(0, height - size[0] + 1, strides[0])
        lefts = jnp.arange(0, width - size[1] + 1, strides[1])
        rows = (jnp.arange(count)[:, None] * height + tops)[..., None, None] + jnp.arange(size[0])
        starts = (rows * width + lefts[:, None])[..., None] * channels  # [N, H', W', h, 1]
        axes = jax.lax.GatherDimensionNumbers(offset_dims=(4,), collapsed_slice_dims=(), start_index_map=(0,))
        pieces = jax.lax.gather(frames.ravel(), starts, axes, (size[1] * channels,), mode="promise_in_bounds")
        return pieces.reshape(*pieces.shape[:3], -1), (frames,)

    def backward(saved: Arrays, gradient: jax.Array) -> Arrays:
        """Sums of shifted slices, where the gather's own transpose would scatter."""
        return jax.linear_transpose(lambda frames: patches(frames, size, strides), *saved)(gradient)

    return custom_gradient(forward, backward)(frames)


def patches(padded: jax.Array, size: tuple[int, ...], strides: tuple[int, ...]) -> jax.Array:
    """At each position of a window over the axes after the first, all that it covers, as channels."""
    return jnp.concatenate(shifted_copies(padded, size, strides), axis=-1)


def shifted_copies(padded: jax.Array, size: tuple[int, ...], strides: tuple[int, ...]) -> list[jax.Array]:
    """For each offset in a window over the axes after the first, what it reads at every position."""
    copies = []
    for offsets in itertools.product(*map(range, size)):
        starts = [0] * padded.ndim
        stops = list(padded.shape)
        steps = [1] * padded.ndim
        for axis, (offset, side, stride) in enumerate(zip(offsets, size, strides, strict=True), start=1):
            last_window = (padded.shape[axis] - side) // stride * stride
            starts[axis] = offset
            stops[axis] = last_window + offset + 1
            steps[axis] = stride
        copies.append(jax.lax.slice(padded, starts, stops, steps))
    return copies
