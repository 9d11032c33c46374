"""Levenberg-Marquardt and Gauss-Newton, written against the portable primitives."""
