"""Augmentation on the device, inside the train step. All frames of a clip get the same changes."""

from vidjax.augment.recipe import Augment

__all__ = ["Augment"]
