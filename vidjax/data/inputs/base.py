"""The one preprocessing path: what turns a file into a model's input, in training and after it."""

import abc
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from vidjax.data.examples import Example
from vidjax.data.kinds import Kind
from vidjax.errors import UserError


class Inputs(abc.ABC):
    """The host methods raise `MediaError` for a broken file. The device methods run under `jit`."""

    kind: ClassVar[Kind]
    host_dtype: ClassVar[type] = np.uint8

    @property
    def sample_seconds(self) -> float | None:
        """How long one sample lasts, if it has a duration."""
        return None

    @property
    def untimed_fps(self) -> float:
        """The frame rate that is assumed where frames have no timestamps."""
        return 25.0

    @property
    def uses_sound(self) -> bool:
        return self.kind == "audio"

    @property
    @abc.abstractmethod
    def shape(self) -> Any:
        """The backbone's `input_shape`: that of one example, or a dictionary of them."""

    @property
    def host_shape(self) -> tuple[int, ...]:
        """The shape of one view, as the host loads it."""
        return self.shape

    @property
    def sample_shape(self) -> tuple[int, ...]:
        """The shape of one training sample, as the host loads it."""
        return self.host_shape

    @property
    @abc.abstractmethod
    def num_views(self) -> int:
        """How many samples of an example are scored; or usually are, if that varies."""

    @abc.abstractmethod
    def sample(self, example: Example, rng: np.random.Generator) -> np.ndarray:
        """On the host: one random training sample, drawing only from `rng`."""

    def samples(self, example: Example, rngs: Sequence[np.random.Generator]) -> list[np.ndarray]:
        """On the host: exactly what `sample` gives for each of `rngs`. Override it to decode only once."""
        return [self.sample(example, rng) for rng in rngs]

    @abc.abstractmethod
    def views(self, example: Example) -> np.ndarray:
        """On the host: the fixed samples [views, ...] for evaluation and prediction."""

    def check_examples(self, examples: Sequence[Example]) -> None:  # noqa: B027 - Most inputs take any.
        """Before any is read: refuses, or warns of, prepared data that holds less than these inputs read."""

    def join_views(self, example: Example, outputs: np.ndarray) -> np.ndarray:
        """On the host: lets views that are parts of a whole put their outputs [views, ...] together."""
        return outputs

    def unpack(self, samples: Any, targets: Any) -> tuple[Any, Any]:
        """On the device: a training batch as `to_float` values and targets. A sample may hold its target."""
        return self.to_float(samples), targets

    def to_float(self, batch: Any) -> Any:
        """On the device: the values that augmentation works on, which for pixels is RGB in [0, 1]."""
        return batch

    def normalise(self, batch: Any, dtype: Any) -> Any:
        """On the device, after augmentation: the model's input, in `dtype` if that is precise enough."""
        return batch

    def draw(self, values: Any) -> np.ndarray:
        """For `vidjax preview`: one example of `to_float` as images [frames, H, W, 3] in [0, 1]."""
        raise UserError(f"{type(self).__name__} does not define draw(), so it cannot be previewed.")

    def draw_sample(self, values: Any, target: np.ndarray) -> np.ndarray:
        """The same for one example of `unpack`."""
        return self.draw(values)

    def spread(self, values: Any, grid: np.ndarray) -> np.ndarray:
        """For `predict --draw`: weights on a model's grid, as [frames, H, W] over the pixels of `draw`."""
        raise UserError(
            f"{type(self).__name__} does not define spread(), so no attention can be drawn on it."
        )

    def _check_positive(self, *fields: str) -> None:
        for field in fields:
            if (value := getattr(self, field)) is not None and np.min(value) <= 0:
                raise UserError(f"inputs.{field} must be positive, not {value}.")
