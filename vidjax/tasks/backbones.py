"""What a backbone must offer, and what it may. Users import these from `vidjax.model.backbone`.

They are Protocols: a module has an ability by defining its members, and inherits nothing. Code that needs
an ability asks with `isinstance(backbone, HasFeatureMaps)`.
"""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import jax

from vidjax.errors import UserError


@runtime_checkable
class Backbone(Protocol):
    """An NNX module that maps a batch to pooled features.

    Its constructor takes `input_shape` (of one example) and `rngs` as keyword arguments.
    """

    @property
    def width(self) -> int:
        """The number of features."""

    def __call__(self, inputs: Any, /, *, key: jax.Array | None = None) -> jax.Array:
        """Maps normalised inputs [B, *input_shape] to features [B, width]. `key` is None in evaluation."""


@runtime_checkable
class HasUnpooledFeatures(Protocol):
    """Lets a classifier draw class activation maps, and an attentive probe read every token."""

    def unpooled(self, inputs: Any, /) -> jax.Array:
        """The features [B, time, row, column, width] before pooling."""


@runtime_checkable
class HasAttentionMap(Protocol):
    """Lets a model draw its attention, in place of activation maps."""

    def attention_map(self, inputs: Any, /) -> jax.Array:
        """Attention weights over the input's own axes: [B, time, row, column] for a clip."""


@runtime_checkable
class HasFeatureMaps(Protocol):
    """Lets a backbone be used for segmentation."""

    @property
    def map_widths(self) -> Sequence[int]:
        """The number of channels in each feature map."""

    def feature_maps(self, inputs: Any, /, *, key: jax.Array | None = None) -> Sequence[jax.Array]:
        """Maps [B, time, row, column, map width] at strides 4, 8, 16 and 32."""


@runtime_checkable
class HasHeadInit(Protocol):
    """Starts a classifier's head from a normal distribution, not from zero."""

    @property
    def head_std(self) -> float:
        """The standard deviation of the head's initial kernel."""


@runtime_checkable
class ExportsToTransformers(Protocol):
    """Lets `vidjax export --format transformers` write the model."""

    def write_transformers(self, folder: Any, description: Any, weights: dict[str, Any], /) -> None:
        """Writes a folder that transformers loads, given the model's `Description` and flat weights."""


@runtime_checkable
class SupportsRemat(Protocol):
    """A backbone, or any layer in it, that can recompute its activations in the backward pass.

    Training sets `remat` from the config. Every `BlockStack` has it.
    """

    remat: bool


@runtime_checkable
class HasComputeDtype(Protocol):
    """A backbone, or any layer in it, whose inputs stay float32, so that it must be told the precision.

    Training and evaluation set `compute_dtype`. Other layers compute in the dtype of their input.
    """

    compute_dtype: Any


def check_backbone(backbone: object) -> None:
    """Refuses a module that is not a `Backbone`."""
    if not isinstance(backbone, Backbone):
        raise UserError(
            f"{type(backbone).__name__} is not a backbone. It must set `self.width` to its number of "
            "features, and define `__call__(self, inputs, *, key=None)`, which returns [B, width]."
        )
