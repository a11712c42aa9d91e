"""Smaller models, cascades, active learning and kernel learning."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn import svm
from sklearn.datasets import load_digits
from sklearn.frozen import FrozenEstimator
from sklearn.metrics.pairwise import rbf_kernel

from ipqp.native.jit import Floats
from svr import SVC, SVR, Cascade, MultipleKernelSVR, query, simplify
from svr.active import STRATEGIES

from .. import datasets
from ..bench import Bench
from ..measure import Contender, best_time
from ..report import duration
from .svr import Data, friedman

QUADRATIC: dict[str, Any] = {"kernel": "poly", "degree": 2, "coef0": 1.0}
LATE_SHARE = 0.03
LEARNER: dict[str, Any] = {"C": 10.0, "gamma": 0.001}
LABELS, CANDIDATES, SEEDS = 80, 60, 5  # Each step offers every rule the same random candidates.
SHOWN = (20, 40, 60, 80)


def _timed(bench: Bench, function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    call = functools.partial(function, *arguments)
    return best_time(Contender("", lambda _: call), None, bench.options.budget)


def _closed_forms(bench: Bench) -> Iterator[list[Any]]:
    for name, rows in (("cps1988", 5000), ("diamonds", 5000), ("churn", None), ("cells", None)):
        if bench.wants(f"quadratic {name}"):
            X, y = datasets.standardised(name, rows)
            kinds = (SVR, svm.SVR) if y.dtype == float else (SVC, svm.SVC)
            full, peer = (kind(**QUADRATIC).fit(X, y) for kind in kinds)
            small, method = simplify(full), "predict" if y.dtype == float else "decision_function"
            (quick, values), (slow, exact), (theirs, _) = (
                _timed(bench, getattr(model, method), X) for model in (small, full, peer)
            )
            sizes = [X.shape[1], len(full.support_), small.n_vectors_]
            ratios = [f"{seconds / quick:.0f}x" for seconds in (slow, theirs)]
            yield [name, *sizes, duration(quick), *ratios, abs(values - exact).max()]


def _reduced_sets(bench: Bench) -> Iterator[list[Any]]:
    for name, rows in (("cps1988", 10_000), ("computers", 6000)):
        if bench.wants(f"reduced {name}"):
            X, y = datasets.standardised(name, rows)
            full, new = SVR().fit(X[::2], y[::2]), X[1::2].copy()
            slow, exact = _timed(bench, full.predict, new)
            for size in (50, None):
                making, small = _timed(bench, simplify, full, size)
                quick, values = _timed(bench, small.predict, new)
                errors, bounds = abs(values - exact), small.error_bound(new)
                yield [
                    *(name, len(full.support_), small.n_vectors_, duration(making)),
                    *(f"{slow / quick:.0f}x", np.sqrt(np.mean(errors**2)), errors.max()),
                    *(np.median(bounds), small.error_bound_, int((errors > bounds).sum())),
                ]


def _late_flights() -> tuple[Floats, Any]:
    X, delay = datasets.standardised("flights", 40_000)
    return X, delay > np.quantile(delay, 1 - LATE_SHARE)


def _cascades(bench: Bench) -> Iterator[list[Any]]:
    tasks: dict[str, Callable[[], Data]] = {
        "default": lambda: datasets.standardised("default"),
        "part-time": lambda: datasets.standardised("part-time"),
        "late flights": _late_flights,
    }
    for name, make in tasks.items():
        if bench.wants(f"cascade {name}"):
            X, y = make()
            full, new = SVC().fit(X[::2], y[::2]), X[1::2].copy()
            slow, exact = _timed(bench, full.predict, new)
            for threshold in (None, 0.5):
                cascade = Cascade(FrozenEstimator(full), threshold=threshold).fit(X[::2])
                quick, labels = _timed(bench, cascade.predict, new)
                yield [
                    *(name, f"{y.mean():.1%}", len(full.support_), threshold or "bound"),
                    *(cascade.n_vectors_, f"{cascade.passed_on(new).mean():.2%}"),
                    *(f"{slow / quick:.1f}x", f"{(labels != exact).sum()} of {len(new):,}"),
                ]


def _digits() -> Data:
    X, digit = load_digits(return_X_y=True)
    return X, digit % 2


def _learning_curve(strategy: str, seed: int) -> Floats:
    """The accuracy on a third of the digits, as rows from the others are labelled one by one."""
    (X, y), random = _digits(), np.random.default_rng(seed)
    test, pool = np.split(random.permutation(len(y)), [len(y) // 3])
    known, model, scores = [pool[y[pool] == label][0] for label in (0, 1)], SVC(**LEARNER), []
    while len(known) <= LABELS:
        scores.append(model.fit(X[known], y[known]).score(X[test], y[test]))
        offered = np.setdiff1d(random.choice(pool, CANDIDATES, replace=False), known, True)
        if strategy != "random":
            offered = offered[query(model, X[known], y[known], X[offered], strategy)]
        known.append(offered[0])
    return np.array(scores)


def _active_learning(bench: Bench) -> None:
    labels, curves = np.arange(2, LABELS + 1), {}
    for strategy in (*STRATEGIES, "random"):
        bench.progress(f"active learning: {strategy}")
        curves[strategy] = np.array([_learning_curve(strategy, seed) for seed in range(SEEDS)])
    bench.table(
        f"Accuracy on odd against even digits, mean of {SEEDS} runs",
        ["rule", *(f"{count} labels" for count in SHOWN)],
        ([name, *runs.mean(axis=0)[np.isin(labels, SHOWN)]] for name, runs in curves.items()),
    )
    if figure := bench.figure("active-learning", size=(7, 3.8)):
        ax = figure.subplots()
        for (name, runs), colour in zip(curves.items(), ("C0", "C1", "C2", "0.4"), strict=True):
            mean, error = runs.mean(axis=0), runs.std(axis=0, ddof=1) / SEEDS**0.5
            ax.plot(labels, mean, color=colour, label=name, ls="--" if name == "random" else "-")
            ax.fill_between(labels, mean - error, mean + error, color=colour, alpha=0.15, lw=0)
        ax.set(xlabel="labels used", ylabel="test accuracy", xlim=(2, LABELS), ylim=(0.5, 1))
        ax.set_title(f"Odd against even digits: mean and standard error of {SEEDS} runs")
        ax.grid(alpha=0.3)
        ax.legend(loc="lower right")


def _cold_maxmin(X: Floats, y: Any, pool: Floats) -> Any:
    """The maxmin ranking from scikit-learn's fits."""
    squares = np.empty((len(pool), 2))
    for i, label in itertools.product(range(len(pool)), (0, 1)):
        fit = svm.SVC(**LEARNER).fit(np.vstack([X, pool[i]]), np.append(y, label))
        beta = fit.dual_coef_[0]
        squares[i, label] = beta @ rbf_kernel(fit.support_vectors_, gamma=LEARNER["gamma"]) @ beta
    return squares.max(axis=1).argsort()


def _refits(bench: Bench) -> Iterator[list[Any]]:
    X, y = _digits()
    for known in (100, 1000):
        if bench.wants(f"query {known}"):
            arguments = X[:known], y[:known], X[-CANDIDATES:]
            warm, ours = _timed(bench, query, SVC(**LEARNER), *arguments, "maxmin")
            cold, theirs = _timed(bench, _cold_maxmin, *arguments)
            yield [
                known,
                duration(warm),
                duration(cold),
                f"{cold / warm:.1f}x",
                ours[0] == theirs[0],
            ]


def _kernel_weights(bench: Bench) -> Iterator[list[Any]]:
    """Friedman's first function uses x0 and x1 together, then x2, x3 and x4. The rest are noise."""
    X, y = friedman(4000)
    kernels = [{"features": [0, 1]}, *({"features": [j]} for j in range(2, X.shape[1]))]
    for C in (0.1, 1.0):
        if bench.wants(f"kernels C={C:g}"):
            seconds, model = _timed(bench, MultipleKernelSVR(kernels, C=C).fit, X[::2], y[::2])
            plain = SVR(C=C).fit(X[::2], y[::2])
            yield [
                *(C, *model.kernel_weights_[:4], model.kernel_weights_[4:].sum()),
                *(model.n_iter_, model.duality_gap_, duration(seconds)),
                *(fit.score(X[1::2], y[1::2]) for fit in (model, plain)),
            ]


def run(bench: Bench) -> None:
    def table(title: str, header: str, rows: Callable[[Bench], Iterator[list[Any]]]) -> None:
        bench.progress(title)
        bench.table(title, header.split(", "), rows(bench))

    if bench.has("rdatasets", "smaller models and cascades"):
        table(
            "Closed forms of quadratic kernels",
            "data, features, vectors, left, time, over the model, over scikit-learn, worst error",
            _closed_forms,
        )
        table(
            "Reduced sets of RBF fits, on new rows",
            "data, vectors, left, made in, speed-up, RMS error, worst error, median bound, "
            "error_bound_, rows over their bound",
            _reduced_sets,
        )
        table(
            "Cascades, on new rows",
            "task, positive, vectors, threshold, first stage, passed on, speed-up, changed",
            _cascades,
        )
    if bench.wants("active learning"):
        _active_learning(bench)
    table(
        f"Ranking {CANDIDATES} rows by maxmin",
        "labelled, query, cold scikit-learn refits, speed-up, same choice",
        _refits,
    )
    table(
        "Kernel weights on Friedman's first function, 2,000 rows",
        "C, x0 x1, x2, x3, x4, the five of noise, fits, gap, time, test R2, SVR's",
        _kernel_weights,
    )
