"""TensorFlow serves only tf.data, TFDS and its own checkpoints, so it is imported late, and only here."""

import os
from types import ModuleType


def import_tensorflow() -> ModuleType:
    """TensorFlow, quiet and blind to accelerators, whose memory it would otherwise claim."""
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL", "1") == "1":  # Importing JAX sets that.
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    import tensorflow as tf

    for kind in ("GPU", "TPU"):
        tf.config.set_visible_devices([], kind)
    return tf
