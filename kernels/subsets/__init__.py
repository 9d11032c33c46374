"""Variable selection kernels."""
