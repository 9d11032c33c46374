"""Nonlinear fitting."""
