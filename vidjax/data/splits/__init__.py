"""Which examples train and which are scored, so that no recording is on both sides."""
