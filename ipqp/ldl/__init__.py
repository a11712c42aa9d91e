"""Sparse LDL' factorization of quasi-definite matrices: orderings, analysis, factor and solves."""
