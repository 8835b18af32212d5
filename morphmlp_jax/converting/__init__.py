"""The key layout of the official MorphMLP checkpoints, and how their weights are resized."""
