"""The one convolution, which picks its form by platform, and max pooling."""

import functools
import itertools
import math
from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx

from vidjax.layers.batch_axis import per_shard
from vidjax.layers.kernels.platforms import by_platform
from vidjax.layers.kernels.winograd import winograd
from vidjax.layers.products import precision_of, project

Triple = tuple[int, int, int]  # (time, height, width)
# "same" is TensorFlow's, with the smaller half first. "symmetric" is PyTorch's k // 2 on both sides.
Padding = Literal["same", "symmetric"]
Margins = list[tuple[int, int]]

# On a CPU, so many values of gathered windows are multiplied at a time. They then stay in the cache.
_BLOCK_VALUES = 2_000_000
_MIN_WINOGRAD_WIDTH, _MIN_WINOGRAD_POSITIONS = 64, 256


class Conv3d(nnx.Module):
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
        self.strides, self.padding = strides, padding
        self.kernel = nnx.Param(kernel_init(rngs.params(), (*size, inputs, outputs)))
        self.bias = nnx.Param(bias_init(rngs.params(), (outputs,))) if bias_init else None

    def __call__(self, clips: jax.Array) -> jax.Array:
        outputs = conv3d(clips, self.kernel[...].astype(clips.dtype), self.strides, self.padding)
        return outputs if self.bias is None else outputs + self.bias[...].astype(clips.dtype)


def conv3d(
    clips: jax.Array, kernel: jax.Array, strides: Triple = (1, 1, 1), padding: Padding = "same"
) -> jax.Array:
    """Convolves [B, T, H, W, C] with [t, h, w, C, D], padding with zeros."""
    margins = _margins(clips.shape[1:4], kernel.shape[:3], strides, padding)
    stock = functools.partial(_stock, strides=strides, margins=margins)
    if kernel.shape[:3] == (1, 1, 1):
        pointwise = functools.partial(_pointwise, strides=strides)
        if max(strides) == 1:
            return pointwise(clips, kernel)
        # XLA's GPU compiler overlooks the strides of a slice that it fuses into a Triton matmul, and aborts.
        # So strided slices belong only in the CPU's forms.
        return by_platform(clips, kernel, default=stock, cpu=pointwise)
    on_cpu = (
        winograd
        if _suits_winograd(clips, kernel, strides)
        else functools.partial(_as_products, strides=strides, margins=margins)
    )
    return by_platform(
        clips,
        kernel,
        default=stock,
        cpu=lambda clips, kernel: per_shard(on_cpu, clips, shared=(kernel,)),
    )


def max_pool(clips: jax.Array, size: Triple, strides: Triple, padding: Padding) -> jax.Array:
    """Over [B, T, H, W, C]. Padding never wins, and of equal values the first gets the gradient."""
    margins = _margins(clips.shape[1:4], size, strides, padding)

    def stock(clips: jax.Array) -> jax.Array:
        return nnx.max_pool(clips, size, strides, margins)

    def as_selects(clips: jax.Array) -> jax.Array:
        """XLA's CPU backend runs the stock form's gradient as a scalar loop."""
        windows = _windows(
            jnp.pad(clips, [(0, 0), *margins, (0, 0)], constant_values=-jnp.inf), size, strides
        )
        return functools.reduce(lambda best, other: jnp.where(other > best, other, best), windows)

    return by_platform(clips, default=stock, cpu=as_selects)


def _margins(lengths: tuple[int, ...], size: tuple[int, ...], strides: Triple, padding: Padding) -> Margins:
    if padding == "same":
        return jax.lax.padtype_to_pads(lengths, size, strides, "SAME")
    return [(side // 2, side // 2) for side in size]


def _suits_winograd(clips: jax.Array, kernel: jax.Array, strides: Triple) -> bool:
    """Its sums would lose too much in 16 bits, and only a large layer repays them and their compilation."""
    return (
        kernel.shape[:3] in ((3, 1, 1), (1, 3, 3))
        and tuple(strides) == (1, 1, 1)
        and clips.dtype == jnp.float32
        and min(kernel.shape[3:]) >= _MIN_WINOGRAD_WIDTH
        and math.prod(clips.shape[1:4]) >= _MIN_WINOGRAD_POSITIONS
    )


def _stock(clips: jax.Array, kernel: jax.Array, strides: Triple, margins: Margins) -> jax.Array:
    return jax.lax.conv_general_dilated(
        clips,
        kernel,
        strides,
        margins,
        dimension_numbers=("NTHWC", "THWIO", "NTHWC"),
        precision=precision_of(clips, kernel),
    )


def _pointwise(clips: jax.Array, kernel: jax.Array, strides: Triple) -> jax.Array:
    """A 1x1x1 convolution, as a matmul over the positions that the strides keep."""
    kept = jax.lax.slice(clips, (0,) * 5, clips.shape, (1, *strides, 1))
    return project(kept, kernel[0, 0, 0])


def _as_products(clips: jax.Array, kernel: jax.Array, strides: Triple, margins: Margins) -> jax.Array:
    """Folds the taps along time into the channels, then those in space, a few frames at a time."""
    t, h, w, _, width = kernel.shape
    padded = jnp.pad(clips, [(0, 0), *margins, (0, 0)])
    frames = jnp.concatenate(_windows(padded, (t, 1, 1), (strides[0], 1, 1)), axis=-1)
    matrix = kernel.transpose(1, 2, 0, 3, 4).reshape(-1, width)

    if h * w == 1:
        return project(_windows(frames, (1, 1, 1), (1, *strides[1:]))[0], matrix)
    count = len(clips) * frames.shape[1]
    values = math.prod(frames.shape[2:4]) // math.prod(strides[1:]) * len(matrix)
    # Each group reads the whole kernel, so one that is much smaller than the kernel would gain nothing.
    budget = max(_BLOCK_VALUES, 4 * matrix.size)

    @jax.checkpoint  # The patches are many times the size of the frames, and quick to gather again.
    def convolve(frames: jax.Array) -> jax.Array:
        if values <= 2 * budget:
            return project(_patches(frames, (h, w), strides[1:]), matrix)
        # One frame's patches would not fit in the cache, so the kernel's rows go one at a time.
        rows = _windows(_patches(frames, (1, w), (1, strides[2])), (h, 1), (strides[1], 1))
        return functools.reduce(jnp.add, map(project, rows, jnp.split(matrix, h)))

    group = max(size for size in range(1, min(count, max(1, budget // values)) + 1) if count % size == 0)
    groups = frames.reshape(-1, group, *frames.shape[2:])
    outputs = jax.lax.map(convolve, groups) if len(groups) > 1 else convolve(groups[0])
    return outputs.reshape(*frames.shape[:2], *outputs.shape[-3:])


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _patches(frames: jax.Array, size: tuple[int, int], strides: tuple[int, int]) -> jax.Array:
    """The `_windows` of [N, H, W, C], side by side. A gather copies each row of a patch in one piece."""
    count, height, width, channels = frames.shape
    tops, lefts = (
        jnp.arange(0, height - size[0] + 1, strides[0]),
        jnp.arange(0, width - size[1] + 1, strides[1]),
    )
    rows = (jnp.arange(count)[:, None] * height + tops)[..., None, None] + jnp.arange(size[0])
    starts = (rows * width + lefts[:, None])[..., None] * channels
    numbers = jax.lax.GatherDimensionNumbers(offset_dims=(4,), collapsed_slice_dims=(), start_index_map=(0,))
    pieces = jax.lax.gather(frames.ravel(), starts, numbers, (size[1] * channels,), mode="promise_in_bounds")
    return pieces.reshape(*pieces.shape[:3], -1)


def _patches_backward(
    size: tuple[int, int], strides: tuple[int, int], frames: jax.Array, gradient: jax.Array
) -> tuple[jax.Array]:
    """Sums of shifted slices, where the gather's own transpose would scatter."""
    return jax.linear_transpose(lambda frames: jnp.concatenate(_windows(frames, size, strides), -1), frames)(
        gradient
    )


_patches.defvjp(lambda frames, *window: (_patches(frames, *window), frames), _patches_backward)


def _windows(padded: jax.Array, size: tuple[int, ...], strides: tuple[int, ...]) -> list[jax.Array]:
    """For each tap of a window over the axes after the first, what it reads at every position."""
    rest = padded.ndim - 1 - len(size)
    spans = [
        (length - side) // stride * stride + 1
        for length, side, stride in zip(padded.shape[1:], size, strides, strict=False)
    ]
    return [
        jax.lax.slice(
            padded,
            (0, *tap, *[0] * rest),
            (len(padded), *map(sum, zip(tap, spans, strict=True)), *padded.shape[-rest:]),
            (1, *strides, *[1] * rest),
        )
        for tap in itertools.product(*map(range, size))
    ]
