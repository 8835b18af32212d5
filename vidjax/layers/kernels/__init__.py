"""Every implementation that is chosen by platform."""
