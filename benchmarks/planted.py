"""Random QPs whose verdict is known exactly, for each back end.

Every number is a small multiple of a power of two, and so is every scale factor. No sum or
product in the construction rounds, so the planted solution, Farkas multipliers or ray hold exactly
for the stored floats. An infeasible problem is dual feasible and an unbounded one is feasible, so
just one verdict is right.

The Hessian is F F' + diag(diagonal). The constraints are `lower <= [C; I] x <= upper`, and the
first rows of C are the equalities.
"""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

import ipqp
from ipqp.native.jit import Floats

from . import check
from .check import QP

BACK_ENDS = ("dense", "sparse", "paired", "lowrank", "paired-lowrank")
VERDICTS = ("optimal", "infeasible", "optimal", "unbounded")
TRAITS = ("degenerate", "rank-deficient", "scaled")
GRID = 64  # Entries are multiples of 1 / GRID.
OCTAVES = 20  # Scale factors run from 2^-20 to 2^20: twelve decades.
OBJECTIVE_TOLERANCE = 1e-5

Generator = np.random.Generator


@dataclass(frozen=True)
class Planted:
    """A problem and the truth about it.

    `qp` is the problem in plain matrices and `arguments` is the same for the chosen back end.
    `unscaled` is the problem before its rows (of A, then G) and columns were multiplied by
    `row_scale` and `column_scale`. `proof` is in its units: the solution, the Farkas multipliers,
    or the ray as `x`. `point` is feasible for it, unless it is infeasible.
    """

    name: str
    verdict: str
    qp: QP
    arguments: QP
    unscaled: QP
    row_scale: Floats
    column_scale: Floats
    proof: Any
    point: Floats


def _normal(rng: Generator, *shape: int) -> Floats:
    return np.round(GRID * rng.standard_normal(shape)) / GRID


def _positive(rng: Generator, size: int) -> Floats:
    return rng.integers(GRID // 8, 2 * GRID, size) / GRID


def _few_integers(rng: Generator, size: int, pivot: int) -> Floats:
    """A vector with a few small integers, and 1 at `pivot`."""
    vector = np.zeros(size)
    chosen = rng.integers(size, size=rng.integers(1, 9))
    vector[chosen] = rng.integers(-3, 4, len(chosen))
    vector[pivot] = 1
    return vector


def _matrices(rng: Generator, back_end: str, deficient: bool) -> tuple[Floats, Floats, Floats, int]:
    """F (for a pair, its upper half), the diagonal, C and the number of equalities."""
    size = int(rng.integers(100, 200) if back_end == "sparse" else rng.integers(2, 41))
    n = 2 * size if "paired" in back_end else size
    most_rows = {"dense": 2 * n, "sparse": n}.get(back_end, 5)
    m = int(rng.integers(1, most_rows + 1))
    equalities = int(rng.integers(0, min(m, n // 2) + 1))
    thin = deficient or "lowrank" in back_end
    F = _normal(rng, size, int(rng.integers(1, size // 2 + 1)) if thin else size + 2)
    C = _normal(rng, m, n)
    if back_end == "sparse":
        F *= rng.random(F.shape) < 2 / n
        C *= rng.random(C.shape) < 3 / n
    if back_end in ("dense", "sparse") and rng.random() < 0.2:
        return 0 * F, np.zeros(n), C, equalities
    share = rng.choice([0, 0.3] if deficient else [0, 1, 1])
    return F, _positive(rng, n) * (rng.random(n) < share), C, equalities


def _make_rows_dependent(rng: Generator, C: Floats) -> None:
    """Replace some rows by combinations of two that stay; a combination may be zero."""
    replaced = rng.random(len(C)) < 0.3
    if len(kept := C[~replaced]):
        for i in np.flatnonzero(replaced):
            C[i] = rng.integers(-2, 3, 2) @ kept[rng.integers(len(kept), size=2)]


def _plant_ray(rng: Generator, F: Floats, diagonal: Floats, C: Floats, equalities: int) -> Floats:
    """A direction without curvature that keeps the equalities. Changes the matrices to suit."""
    pivot = int(rng.integers(len(F)))
    ray = _few_integers(rng, len(F), pivot)
    F[pivot] -= ray @ F
    if len(diagonal) > len(F):  # A pair has no curvature along (v, v) either.
        both = _few_integers(rng, len(F), pivot)
        both[pivot] = 0
        ray = np.concatenate([ray + both, both])
    diagonal[ray != 0] = 0
    along = (np.arange(len(C)) < equalities) | (rng.random(len(C)) < 0.3)
    C[along, pivot] -= C[along] @ ray
    return ray


def _plant_conflict(rng: Generator, C: Floats) -> tuple[Floats, int]:
    """Weights under which the rows of [C; I] sum to zero, and the row of C changed to suit."""
    m, n = C.shape
    pivot = int(rng.integers(m))
    weights = _few_integers(rng, m + n, pivot)
    C[pivot] -= weights[:m] @ C + weights[m:]
    return weights * rng.choice([-1, 1]), pivot


def _limits(
    rng: Generator, values: Floats, side: Floats, fixed: NDArray[np.bool_]
) -> tuple[Floats, Floats]:
    """Limits that `values` meet: from above where side < 0, from below where side > 0."""
    size = len(values)
    room = np.where(
        rng.random((2, size)) < rng.choice([0.1, 0.5, 0.9]),
        np.inf,
        [_positive(rng, size), _positive(rng, size)],
    )
    lower = np.where(fixed | (side < 0), values, values - room[0])
    return lower, np.where(fixed | (side > 0), values, values + room[1])


def _problem(P: Floats, q: Floats, C: Floats, lower: Floats, upper: Floats, p: int) -> QP:
    m = len(C)
    rows = {"A": C[:p], "b": upper[:p], "G": C[p:], "h_lower": lower[p:m], "h": upper[p:m]}
    return {"P": P, "q": q, **rows, "lb": lower[m:], "ub": upper[m:]}


def _structured(back_end: str, F: Floats, diagonal: Floats) -> Any:
    extra = diagonal if diagonal.any() else None
    if back_end == "lowrank":
        return ipqp.LowRank(F, extra)
    half = F[: len(F) // 2]
    return ipqp.Paired(half @ half.T if back_end == "paired" else ipqp.LowRank(half), extra)


def generate(back_end: str, seed: int) -> Planted:
    """Any 32 consecutive seeds cover every verdict with every combination of traits."""
    rng = np.random.default_rng([BACK_ENDS.index(back_end), seed])
    verdict = VERDICTS[seed % len(VERDICTS)]
    traits = [trait for bit, trait in enumerate(TRAITS) if seed // len(VERDICTS) >> bit & 1]
    degenerate, deficient, scaled = (trait in traits for trait in TRAITS)

    F, diagonal, C, p = _matrices(rng, back_end, deficient)
    m, n = C.shape
    copies = n // len(F)
    if deficient:
        _make_rows_dependent(rng, C)
    if verdict == "unbounded":
        ray = _plant_ray(rng, F, diagonal, C, p)
    if copies == 2:
        F = np.vstack([F, -F])
    P = F @ F.T + np.diag(diagonal)

    # Which side of each row holds at x. Degenerate problems have more of these than variables,
    # some with zero multipliers, and some rows whose two limits coincide.
    active = rng.random(m + n) < (0.8 if degenerate else rng.random() * (n - p) / (m + n))
    side = active * rng.choice([-1.0, 1.0], m + n)
    fixed = (np.arange(m + n) < p) | (degenerate & (rng.random(m + n) < 0.05))
    side[:p] = rng.choice([-1.0, 1.0], p)
    if verdict == "infeasible":
        weights, pivot = _plant_conflict(rng, C)
        side = np.where(weights != 0, np.sign(weights), side)
    x = _normal(rng, n)
    lower, upper = _limits(rng, np.concatenate([C @ x, x]), side, fixed)
    multipliers = side * _positive(rng, m + n) * (rng.random(m + n) >= degenerate / 2)
    q = -(P @ x + multipliers[:m] @ C + multipliers[m:])

    margin = 2.0 ** -rng.integers(0, 7)
    if verdict == "infeasible":  # The support is zero so far; moving one row makes it -margin.
        lower[pivot] -= margin * weights[pivot]
        upper[pivot] -= margin * weights[pivot]
        multipliers = weights
    if verdict == "unbounded":
        drift = np.concatenate([C @ ray, ray])
        lower[drift < 0], upper[drift > 0] = -np.inf, np.inf
        q[np.flatnonzero(ray == 1)[0]] -= q @ ray + margin
    y, z, z_box = np.split(multipliers, [p, m])
    proof = SimpleNamespace(x=ray if verdict == "unbounded" else x, y=y, z=z, z_box=z_box)

    octaves = OCTAVES if scaled else 0
    r = np.ldexp(1.0, rng.integers(-octaves, octaves + 1, size=m))
    c = np.tile(np.ldexp(1.0, rng.integers(-octaves, octaves + 1, size=n // copies)), copies)
    sides = np.concatenate([r, 1 / c])
    qp = _problem(c[:, None] * P * c, c * q, r[:, None] * C * c, sides * lower, sides * upper, p)
    if back_end == "sparse":
        qp |= {name: sp.csc_matrix(qp[name]) for name in "PAG"}
    arguments = dict(qp)
    if back_end not in ("dense", "sparse"):
        arguments["P"] = _structured(back_end, c[:, None] * F, c * c * diagonal)
    name = " ".join([f"{back_end} {seed}:", *traits, verdict])
    return Planted(name, verdict, qp, arguments, _problem(P, q, C, lower, upper, p), r, c, proof, x)


def _error(problem: Planted, answer: Any) -> float:
    """The error of an answer with the right status, as a multiple of what is allowed."""
    qp, c = problem.unscaled, problem.column_scale
    if problem.verdict == "optimal":
        best = check.objective(qp, problem.proof.x)
        excess = abs(check.objective(qp, c * answer.x) - best) / (1 + abs(best))
        relative = np.array(check.errors(problem.qp, answer)[1])
        return float(np.max([*relative / check.TOLERANCE, excess / OBJECTIVE_TOLERANCE]))
    if (proof := answer.certificate) is None:  # Some peers give a verdict and no proof.
        return 0
    # A certificate has no natural size, so it is judged in the units where the data has one.
    if problem.verdict == "unbounded":
        return check.unboundedness_error(qp, c * proof.x) / check.TOLERANCE
    y, z = np.split(problem.row_scale * np.concatenate([proof.y, proof.z]), [len(proof.y)])
    unscaled = SimpleNamespace(y=y, z=z, z_box=proof.z_box / c)
    return check.infeasibility_error(qp, unscaled) / check.TOLERANCE


def grade(problem: Planted, answer: Any) -> str:
    """Right, undecided, false (a wrong verdict) or inaccurate (unsupported by the answer)."""
    if answer.status not in VERDICTS:
        return "undecided"
    if answer.status != problem.verdict:
        return "false"
    return "right" if _error(problem, answer) <= 1 else "inaccurate"
