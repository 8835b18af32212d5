"""Our own runs and saved models."""
