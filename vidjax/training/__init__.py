"""One sharded loop for every model and task. Only `loop` needs TensorFlow, and only `experiment` a config."""
