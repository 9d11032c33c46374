"""What a nonlinear result works out by calling or fitting its model again."""
