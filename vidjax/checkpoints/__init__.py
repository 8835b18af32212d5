"""Weights at rest: runs, saved models, other projects' files, and resizing them to fit."""
