"""Sends a run's metrics to callbacks, Weights & Biases and MLflow."""
