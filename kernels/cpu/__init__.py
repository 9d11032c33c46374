"""CPU entry kernels: they move data between arrays and lanes around the portable algorithms."""
