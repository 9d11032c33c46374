"""Traces a model that mixes its points, reads tables, branches, is complex or integrates an ODE."""
