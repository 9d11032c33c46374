"""Runs the kernels on chunks of curves, and on whole batches."""
