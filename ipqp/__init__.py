"""A fast interior-point solver for convex quadratic programs."""
