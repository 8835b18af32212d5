"""The one way from any checkpoint to a model's weights."""
