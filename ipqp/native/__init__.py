"""How this package uses Numba: compile options, the disk cache, and calls into BLAS."""
