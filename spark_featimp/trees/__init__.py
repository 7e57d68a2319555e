"""Hold tree ensembles in one flat format, and run compiled kernels over it on NumPy arrays."""
