"""Augmentation on the device, inside the train step. One draw serves all the frames of a clip."""

from vidjax.augment.recipe import Augment

__all__ = ["Augment"]
