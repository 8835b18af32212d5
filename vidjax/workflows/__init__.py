"""Whole jobs that the commands and the Python API run: training, sweeps, previews, conversion and checks."""
