"""The problem under every kernel estimator: keep linear functionals of a fit within limits.

This interface is provisional: it may change between releases.
"""

from ipqp.data.arrays import triplets
from ipqp.tube.derivatives import Terms, differentiable, term_matrix, term_sum
from ipqp.tube.descent import descend, separated
from ipqp.tube.driver import solve
from ipqp.tube.expansion import Expansion, quadratic_through
from ipqp.tube.factored import FactorGram
from ipqp.tube.gram import BorderedGram, Gram, SumGram
from ipqp.tube.groups import Groups, stored
from ipqp.tube.kernels import Kernel, as_points
from ipqp.tube.mixture import solve_mixture
from ipqp.tube.nystrom import NystromGram
from ipqp.tube.pivoting import approach
from ipqp.tube.problem import ConflictError, Loss, Rows, Solution, StallError
from ipqp.tube.reduced import Reduced, Reducer
from ipqp.tube.sources import FunctionGram, MatrixGram, PointGram, call_kernel, pick

__all__ = [
    "BorderedGram",
    "ConflictError",
    "Expansion",
    "FactorGram",
    "FunctionGram",
    "Gram",
    "Groups",
    "Kernel",
    "Loss",
    "MatrixGram",
    "NystromGram",
    "PointGram",
    "Reduced",
    "Reducer",
    "Rows",
    "Solution",
    "StallError",
    "SumGram",
    "Terms",
    "approach",
    "as_points",
    "call_kernel",
    "descend",
    "differentiable",
    "pick",
    "quadratic_through",
    "separated",
    "solve",
    "solve_mixture",
    "stored",
    "term_matrix",
    "term_sum",
    "triplets",
]
