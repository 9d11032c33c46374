"""From a model's function to a program for its value and gradient."""
