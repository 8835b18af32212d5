"""Scores a model on labelled examples."""
