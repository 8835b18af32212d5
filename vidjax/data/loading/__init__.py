"""From examples to batches: their order, the training stream and tf.data."""
