"""Problems and checks that the solver's tests share."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import ipqp
from benchmarks import check, families

inf = np.inf


def floats(**parts):
    return {name: np.array(value, float) for name, value in parts.items()}


def small():
    """x = SMALL_X, with y = 1, z = (2, 0) and z_box = (0, 0, -3, 0). The entries are integers."""
    return floats(
        P=[[4, 1, 0, 0], [1, 3, 0, 1], [0, 0, 2, 0], [0, 1, 0, 5]],
        q=[-9, -11, 2, 2],
        A=[[1, 1, 1, 1]],
        b=[2],
        G=[[1, 2, 0, 0], [0, 1, -1, 3]],
        h=[5, 4],
        lb=[-4, -4, 0, -4],
        ub=[4, 4, 4, 4],
    )


SMALL_X, SMALL_OBJECTIVE = np.array([1.0, 2, 0, -1]), -22.5


def mixed(n, seed=0):
    """A strictly convex dense problem with every kind of constraint, some of them active."""
    rng = np.random.default_rng([n, seed])
    M, A, G = (rng.standard_normal((rows, n)) for rows in (2 * n, max(n // 5, 1), n))
    inside = rng.uniform(-0.5, 0.5, n)
    qp = {"P": M.T @ M / n, "q": 2 * rng.standard_normal(n), "A": A, "b": A @ inside, "G": G}
    below, above = rng.uniform(0.1, 1, (2, n)) * np.sqrt(n)
    qp |= {"h_lower": G @ inside - below, "h": G @ inside + above}
    return qp | {"lb": -np.ones(n), "ub": np.ones(n)}


def chain(n=300):
    """A strictly convex problem with every kind of constraint, for the sparse back end."""
    A = sp.csc_matrix(sp.eye(n // 10, n) + sp.eye(n // 10, n, k=n // 2))
    return families.banded(n) | {"A": A, "b": np.full(n // 10, 0.25)}


BOTH = {"dense": lambda: mixed(12), "sparse": chain}


def dense(qp):
    return {name: value.toarray() if sp.issparse(value) else value for name, value in qp.items()}


def passes(qp, result, expected="optimal"):
    """The result, once the independent checker has accepted it."""
    verdict = check.judge(qp, result, expected)
    assert verdict.ok, verdict
    assert (result.certificate is None) == (expected == "optimal")
    return result


def solved(qp, expected="optimal", **settings):
    return passes(qp, ipqp.solve(**qp, **settings), expected)


def same_bits(a, b):
    return all(np.array_equal(getattr(a, f), getattr(b, f)) for f in ("x", "y", "z", "z_box"))


def python(source, cwd=None):
    """Run a program in a new process, by default where it can import this checkout."""
    command = [sys.executable, "-c", textwrap.dedent(source)]
    cwd = cwd or Path(ipqp.__file__).parents[1]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done
