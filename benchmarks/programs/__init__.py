"""The parts of the `programs` suite: ways to use the solver other than one call of `solve`."""
