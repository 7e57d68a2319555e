"""One flat format for tree ensembles, and the compiled kernels over it. NumPy in, NumPy out."""
