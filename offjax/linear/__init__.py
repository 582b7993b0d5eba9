"""Kernels on moments. This folder needs only what JAX installs."""
