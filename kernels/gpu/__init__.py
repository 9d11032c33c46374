"""NVIDIA GPUs: a thread runs the portable algorithms on one problem."""
