"""Fits that share some parameters. Each set of curves is one problem, solved by variable projection."""
