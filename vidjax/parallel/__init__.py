"""Devices, hosts and worker processes. Importing this package does not import JAX."""
