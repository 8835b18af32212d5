"""One sharded loop for every model and task."""
