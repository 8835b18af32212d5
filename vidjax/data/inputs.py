"""The one preprocessing path: what turns a file into a model's input, in training and after it."""

import abc
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from vidjax.data.examples import Example
from vidjax.data.kinds import Kind

if TYPE_CHECKING:
    import jax


class Inputs(abc.ABC):
    """The host methods raise `MediaError` for a broken file. The device methods run under `jit`."""

    kind: ClassVar[Kind]
    host_dtype: ClassVar[type] = np.uint8

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of one sample, which is the backbone's `input_shape`."""

    @property
    @abc.abstractmethod
    def num_views(self) -> int:
        """How many samples of an example are scored."""

    @abc.abstractmethod
    def sample(self, example: Example, rng: np.random.Generator) -> np.ndarray:
        """On the host: one random training sample, drawing only from `rng`."""

    @abc.abstractmethod
    def views(self, example: Example) -> np.ndarray:
        """On the host: the fixed samples [views, ...] for evaluation and prediction."""

    @abc.abstractmethod
    def to_float(self, batch: "jax.Array") -> "jax.Array":
        """On the device: the values that augmentation works on, which for pixels is RGB in [0, 1]."""

    @abc.abstractmethod
    def normalise(self, batch: "jax.Array") -> "jax.Array":
        """On the device, after augmentation: the range that the model was trained on."""
