"""The experiment of the PKSVR paper: a noisy sinc, known to be symmetric and high near zero."""

from typing import Any

import numpy as np

from ipqp.native.jit import Floats
from svr import PKSVR, SVR, Bounds, Symmetric

from ..bench import Bench

POINTS, REACH, NOISE = 301, 15.0, 0.1
SETTINGS: dict[str, Any] = {"C": 1.0, "epsilon": 0.05, "gamma": 1.0}
FLOOR, NEAR_ZERO = float(np.sinc(0.25)), (-0.25, 0.25)
SEEDS, QUICK_SEEDS = 20, 5
GRID = np.linspace(-REACH, REACH, 6001)[:, None]


def sample(seed: int) -> tuple[Floats, Floats]:
    x = np.linspace(-REACH, REACH, POINTS)
    return x[:, None], np.sinc(x) + np.random.default_rng(seed).normal(0.0, NOISE, POINTS)


def _curves(seed: int) -> dict[str, Floats]:
    knowledge = [Symmetric(), Bounds(lower=FLOOR, where={0: NEAR_ZERO})]
    models = {"SVR": SVR(**SETTINGS), "PKSVR": PKSVR(knowledge, **SETTINGS)}
    return {name: model.fit(*sample(seed)).predict(GRID) for name, model in models.items()}


def _rmse(curve: Floats) -> float:
    return float(np.sqrt(np.mean((curve - np.sinc(GRID[:, 0])) ** 2)))


def run(bench: Bench, seeds: int = SEEDS) -> None:
    if not bench.wants("sinc"):
        return
    bench.progress(f"sinc, {seeds} seeds")
    fits = [_curves(seed) for seed in range(seeds)]
    near, rows = abs(GRID[:, 0]) <= NEAR_ZERO[1], []
    for name in fits[0]:
        curves = np.array([fit[name] for fit in fits])
        errors = [_rmse(curve) for curve in curves]
        wins = sum(min(fit, key=lambda key: _rmse(fit[key])) == name for fit in fits)
        asymmetry = abs(curves - curves[:, ::-1]).max()
        shortfall = max(FLOOR - curves[:, near].min(), 0.0)
        rows.append([name, np.mean(errors), np.std(errors), wins, asymmetry, shortfall])
    header = ["model", "RMSE", "its std", "wins", "worst asymmetry", "worst below floor"]
    bench.table(f"sinc with prior knowledge, {seeds} seeds", header, rows)
    if figure := bench.figure("sinc-data", size=(7, 3.2)):
        _draw_data(figure.subplots()).legend()
    if figure := bench.figure("sinc", size=(8, 3.4)):
        _draw_fits(figure, fits[0])


def quick(bench: Bench) -> None:
    run(bench, QUICK_SEEDS)


def _draw_data(ax: Any) -> Any:
    ax.scatter(*sample(0), s=7, color="0.72", linewidths=0, label="data")
    ax.plot(GRID, np.sinc(GRID), color="black", linewidth=0.8, linestyle="--", label="sinc")
    ax.set_xlabel("x")
    return ax


def _draw_fits(figure: Any, curves: dict[str, Floats]) -> None:
    whole, peak = figure.subplots(1, 2, width_ratios=(2.6, 1))
    for ax in (whole, peak):
        _draw_data(ax)
        for (name, curve), colour in zip(curves.items(), ("C1", "C0"), strict=True):
            ax.plot(GRID, curve, color=colour, lw=1.3, label=f"{name}, RMSE {_rmse(curve):.3f}")
        ax.plot(NEAR_ZERO, [FLOOR] * 2, color="C3", linewidth=2, label="floor")
    whole.set(xlim=(-REACH, REACH), title="Known: f is even, and above a floor near 0")
    whole.legend(fontsize="small", loc="upper right")
    peak.set(xlim=(-0.6, 0.6), ylim=(0.6, 1.12), title="The peak")
