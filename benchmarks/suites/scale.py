"""Very large data: factor portfolios with LowRank, the linear kernel, and SVR(rank=500)."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import cholesky, solve_triangular, toeplitz
from scipy.sparse.linalg import aslinearoperator
from sklearn.datasets import make_friedman1
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale

import ipqp
from ipqp.native.jit import Floats
from svr import SVR

from ..bench import Bench
from ..check import QP, judge
from ..measure import Case, Contender, Verdict
from ..solvers import CLARABEL, IPQP, PIQP, Answer

PORTFOLIOS = ((500, 10), (2000, 50), (10_000, 100), (100_000, 30))  # Assets and factors.
SECTORS = 12
DECADES = 4  # In a badly scaled portfolio, units run this far either side of one.
LINEAR_ROWS, FEATURES, CORRELATION = (40_000, 400_000), 30, 0.9
LINEAR_LIMIT = 30.0  # LinearSVR needs minutes for the larger size: see --time-limit.
RANK, RANK_ROWS, GAMMA = 500, (250_000, 500_000, 1_000_000), 0.1
EPSILON, GAP = 0.1, 1e-8
SQUARED = "squared_epsilon_insensitive"
JUDGED_ROWS = 4000  # Of a kernel matrix at a time.
WARM_UP_ROWS = 8000

Data = tuple[Floats, Floats]


def portfolio(n: int, r: int, sectors: int = 0, decades: float = 0) -> QP:
    """Capped long-only weights under dense loadings. Each asset may have a unit of its own."""
    rng = np.random.default_rng([n, r])
    F = rng.standard_normal((n, r)) * 0.15 / np.sqrt(r)
    F[:, 0] += 0.15
    own, gain = rng.uniform(0.1, 0.4, n) ** 2, rng.normal(0.005, 0.002, n)
    unit = 10.0 ** rng.uniform(-decades, decades, n)
    qp = {"P": ipqp.LowRank(unit[:, None] * F, unit**2 * own), "q": -unit * gain}
    qp |= {"A": unit[None], "b": np.ones(1), "lb": np.zeros(n), "ub": 10 / n / unit}
    if sectors:
        G = sp.csc_matrix((unit, (rng.integers(sectors, size=n), np.arange(n))))
        qp |= {"G": G, "h": np.full(sectors, 1.05 / sectors)}
    return qp


def _judge_portfolio(qp: QP, answer: Any) -> Verdict:
    F, own = aslinearoperator(qp["P"].F), aslinearoperator(sp.diags(qp["P"].diagonal))
    return judge(qp | {"P": F @ F.T + own}, answer)


def _with_exposures(qp: QP) -> QP:
    """The form that suits a sparse solver, in which F'x are further variables."""
    F, r = qp["P"].F, qp["P"].F.shape[1]
    wider = {
        "P": sp.diags(np.r_[qp["P"].diagonal, np.ones(r)], format="csc"),
        "q": np.r_[qp["q"], np.zeros(r)],
        "A": sp.bmat([[sp.csr_matrix(qp["A"]), None], [sp.csr_matrix(F.T), -sp.eye(r)]], "csc"),
        "b": np.r_[qp["b"], np.zeros(r)],
        "lb": np.r_[qp["lb"], np.full(r, -np.inf)],
        "ub": np.r_[qp["ub"], np.full(r, np.inf)],
    }
    if "G" in qp:
        wider |= {"G": sp.hstack([qp["G"], sp.csc_matrix((len(qp["h"]), r))], "csc"), "h": qp["h"]}
    return wider


def _prepare_wider(peer: Contender, qp: QP) -> Callable[[], Any]:
    return peer.prepare(_with_exposures(qp))


def _read_wider(peer: Contender, qp: QP, returned: Any) -> Answer:
    a, n = peer.read(_with_exposures(qp), returned), len(qp["q"])
    return Answer(a.status, a.iterations, a.x[:n], a.y[: len(qp["b"])], a.z, a.z_box[:n])


def _wider(peer: Contender) -> Contender:
    prepare, read = functools.partial(_prepare_wider, peer), functools.partial(_read_wider, peer)
    return Contender(peer.name, prepare, read, peer.requires)


class Line(NamedTuple):
    """A linear fit. `beta` is None if the solver does not give its dual solution."""

    weights: Floats
    intercept: float
    beta: Floats | None


def correlated(rows: int) -> Data:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, FEATURES)) @ cholesky(toeplitz(CORRELATION ** np.r_[:FEATURES]))
    return X, scale(X @ rng.standard_normal(FEATURES)) + 0.5 * rng.standard_normal(rows)


def _beta(model: SVR) -> Any:
    return np.bincount(model.support_, model.dual_coef_[0], model.shape_fit_[0])


def _primal(y: Floats, values: Floats, w: Floats, loss: str) -> float:
    excess = np.maximum(abs(y - values) - EPSILON, 0)
    return float(w @ w / 2 + (excess ** (2 if loss == SQUARED else 1)).sum())


def _gap(primal: float, y: Floats, beta: Floats, w: Floats, loss: str) -> float:
    """The relative gap to the dual objective of `beta`, for which w = F'beta, at C = 1."""
    dual = beta @ y - EPSILON * abs(beta).sum() - w @ w / 2 - (loss == SQUARED) * beta @ beta / 4
    feasible = (loss == SQUARED or abs(beta).max() <= 1) and abs(beta.sum()) <= GAP
    return float(abs(primal - dual) / (primal + 1)) if feasible else np.inf


def _judge_line(loss: str, data: Data, line: Line) -> Verdict:
    """A peer is judged by how far its objective is above the bound that our fit proves."""
    X, y = data
    beta = _beta(_linear(loss, data)()) if line.beta is None else line.beta
    primal = _primal(y, X @ line.weights + line.intercept, line.weights, loss)
    gap = _gap(primal, y, beta, beta @ X, loss)
    return Verdict(gap <= GAP or line.beta is None, gap, extra={"objective": primal})


def _linear(loss: str, data: Data) -> Callable[[], Any]:
    return functools.partial(SVR(kernel="linear", loss=loss).fit, *data)


def _liblinear(loss: str, data: Data) -> Callable[[], Any]:
    from sklearn.svm import LinearSVR

    return functools.partial(LinearSVR(epsilon=EPSILON, loss=loss, random_state=0).fit, *data)


def _line(data: Data, model: Any) -> Line:
    beta = _beta(model) if isinstance(model, SVR) else None
    return Line(model.coef_.ravel(), float(model.intercept_[0]), beta)


class Approximation(NamedTuple):
    landmarks: Any
    at_landmarks: Floats  # The fit there, less its intercept.
    intercept: float
    beta: Floats
    left_out: float


def friedman(rows: int) -> Data:
    X, y = make_friedman1(rows, noise=1.0, random_state=0)
    return scale(X), scale(y)


def _ranked(data: Data) -> Callable[[], Any]:
    model = SVR(rank=RANK, gamma=GAMMA, random_state=0)
    model.fit(*(part[:WARM_UP_ROWS] for part in data))  # Loads the compiled code.
    return functools.partial(model.fit, *data)


def _approximation(data: Data, model: Any) -> Approximation:
    intercept = float(model.intercept_[0])
    values = model.predict(data[0][model.landmarks_]) - intercept
    return Approximation(model.landmarks_, values, intercept, _beta(model), model.left_out_)


def _judge_approximation(data: Data, fit: Approximation) -> Verdict:
    """The gap for the Nystrom kernel on the fit's landmarks, by scikit-learn's kernel."""
    (X, y), loss = data, "epsilon_insensitive"
    centres = X[fit.landmarks]
    R = cholesky(rbf_kernel(centres, gamma=GAMMA))
    w = solve_triangular(R, fit.at_landmarks, trans="T")
    coef, values, total = solve_triangular(R, w), np.empty(len(y)), np.zeros(len(w))
    for start in range(0, len(y), JUDGED_ROWS):
        rows = slice(start, start + JUDGED_ROWS)
        K = rbf_kernel(X[rows], centres, GAMMA)
        values[rows], total = K @ coef + fit.intercept, total + fit.beta[rows] @ K
    dual_w = solve_triangular(R, total, trans="T")
    gap = _gap(_primal(y, values, w, loss), y, fit.beta, dual_w, loss)
    return Verdict(gap <= GAP, gap, extra={"left_out": fit.left_out})


def run(bench: Bench) -> None:
    kinds = {"": (0, 0), " sectors": (SECTORS, 0), " units": (0, DECADES)}
    cases = [
        Case(
            f"portfolio {n}x{r}{name}", functools.partial(portfolio, n, r, *kind), _judge_portfolio
        )
        for n, r in PORTFOLIOS
        for name, kind in kinds.items()
    ]
    bench.compare("Factor portfolios", cases, [IPQP, _wider(PIQP), _wider(CLARABEL)], time_limit=20)

    for name, loss in (("linear", "epsilon_insensitive"), ("squared", SQUARED)):
        judged = functools.partial(_judge_line, loss)
        cases = [Case(f"{name} {n}", functools.partial(correlated, n), judged) for n in LINEAR_ROWS]
        contenders = [
            Contender("svr", functools.partial(_linear, loss), _line),
            Contender("LinearSVR", functools.partial(_liblinear, loss), _line, "sklearn"),
        ]
        title = f"The linear kernel, {loss}"
        bench.compare(title, cases, contenders, accuracy="gap", time_limit=LINEAR_LIMIT)

    cases = [
        Case(f"rank {n}", functools.partial(friedman, n), _judge_approximation) for n in RANK_ROWS
    ]
    ours = [Contender("svr", _ranked, _approximation)]
    bench.compare(f"RBF at rank {RANK}", cases, ours, accuracy="gap", memory=True)
