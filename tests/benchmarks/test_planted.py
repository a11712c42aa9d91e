"""The planted verdicts are true in exact arithmetic, and grading tells good answers from bad."""

from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.planted import BACK_ENDS, generate, grade
from benchmarks.solvers import dense


def times(matrix, vector):
    product = np.zeros(len(matrix), dtype=object)
    for i, j in zip(*np.nonzero(matrix), strict=True):
        product[i] += Fraction(matrix[i, j]) * Fraction(vector[j])
    return product


def planted_answer(problem):
    """The proof in the units of the scaled problem; powers of two change no digit."""
    proof, c = problem.proof, problem.column_scale
    y, z = np.split(np.r_[proof.y, proof.z] / problem.row_scale, [len(proof.y)])
    vectors = {"x": proof.x / c, "y": y, "z": z, "z_box": proof.z_box * c}
    return SimpleNamespace(
        status=problem.verdict, certificate=SimpleNamespace(**vectors), **vectors
    )


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_verdicts_hold_in_rational_arithmetic(back_end):
    for seed in range(32):
        problem = generate(back_end, seed)
        qp, answer = problem.qp, planted_answer(problem)
        P, q = dense(qp["P"]), qp["q"]
        C = np.vstack([dense(qp["A"]), dense(qp["G"]), np.eye(len(q))])
        lower, upper = np.r_[qp["b"], qp["h_lower"], qp["lb"]], np.r_[qp["b"], qp["h"], qp["ub"]]
        w = np.r_[answer.y, answer.z, answer.z_box]
        pressed = np.where(w > 0, upper, lower)[w != 0]
        assert (lower <= upper).all()
        if problem.verdict == "infeasible":
            assert not times(C.T, w).any()
            assert times(pressed[None], w[w != 0])[0] < 0
            continue
        values = times(C, problem.point / problem.column_scale)
        assert ((lower <= values) & (values <= upper)).all()
        if problem.verdict == "optimal":
            assert (times(P, answer.x) + times(C.T, w) == -q).all()
            assert (values[w != 0] == pressed).all()
        else:
            drift = times(C, answer.x)
            assert not times(P, answer.x).any()
            assert np.isinf(np.r_[upper[drift > 0], lower[drift < 0]]).all()
            assert times(q[None], answer.x)[0] < 0


@pytest.mark.parametrize("seed", range(16, 24))
def test_grading_accepts_the_proof_and_nothing_less(seed):
    problem = generate("dense", seed)
    answer = planted_answer(problem)
    assert grade(problem, answer) == "right"
    answer.x *= -1
    answer.z_box += 1e-2 * problem.column_scale
    answer.y += 1 / problem.row_scale[: len(answer.y)]
    assert grade(problem, answer) == "inaccurate"
    answer.status = "infeasible" if problem.verdict == "optimal" else "optimal"
    assert grade(problem, answer) == "false"
    answer.status = "max_iter"
    assert grade(problem, answer) == "undecided"
