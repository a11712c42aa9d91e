"""Tables, summaries, plots and JSON from the outcomes of a comparison."""

import contextlib
import dataclasses
import importlib.metadata
import json
import math
import os
import platform
import re
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import llvmlite.binding
import numpy as np
import psutil

from .measure import Contender, Outcome

Results = dict[str, dict[str, Outcome]]  # By case, then by contender.

BEST_PEER = "the fastest peer"
DISTRIBUTIONS = (
    *("ipqp", "numpy", "scipy", "numba", "scikit-learn", "scikit-learn-intelex"),
    *("piqp", "clarabel", "daqp", "proxsuite", "cvxpy", "osqp", "pygam"),
)


def duration(seconds: float) -> str:
    """Three digits and a unit."""
    if math.isnan(seconds):
        return "-"
    for unit, size in (("us", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s"


def slug(title: str) -> str:
    """A title as part of a file name."""
    return "-".join(re.findall(r"[a-z0-9]+", title.lower()))


def aligned(rows: Sequence[Sequence[Any]]) -> str:
    """The rows as text, the first being the header: one column to the left, the rest right."""
    cells = [[f"{c:.3g}" if isinstance(c, float) else str(c) for c in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in cells
    )


def _best(row: dict[str, Outcome], names: Sequence[str]) -> float:
    """The least time in which one of these contenders passed; NaN if none did."""
    return min((row[n].seconds for n in names if n in row and row[n].verdict.ok), default=math.nan)


def summary(results: Results, contenders: Sequence[Contender]) -> dict[str, Any]:
    """Totals for each contender, and its times over the first one's where both passed."""
    totals = {}
    for name in (contender.name for contender in contenders):
        outcomes = [row[name] for row in results.values() if name in row]
        totals[name] = {
            "passed": sum(outcome.verdict.ok for outcome in outcomes),
            "run": len(outcomes),
            "seconds": float(np.nansum([outcome.seconds for outcome in outcomes])),
        }
    ours, *others = contenders
    rivals = {other.name: [other.name] for other in others}
    if len(peers := [other.name for other in others if other.requires]) > 1:
        rivals[BEST_PEER] = peers
    ratios = {}
    for rival, names in rivals.items():
        times = np.array([(_best(r, names), _best(r, [ours.name])) for r in results.values()])
        theirs, own = times[~np.isnan(times).any(axis=1)].T
        if len(own):
            ratios[rival] = {
                "problems": len(own),
                "geometric_mean": statistics.geometric_mean(theirs / own),
                "least": float(min(theirs / own)),
                "of_totals": float(theirs.sum() / own.sum()),
            }
    return {"totals": totals, "ratios": ratios}


def _accuracy(outcome: Outcome) -> str:
    verdict = outcome.verdict
    error = "" if math.isnan(verdict.error) else f"{verdict.error:.2g}"
    return " ".join(filter(None, ["" if verdict.ok else "FAIL", verdict.note, error])) or "ok"


def comparison(results: Results, contenders: Sequence[Contender], accuracy: str) -> str:
    """The table of times, ratios and accuracy, with its summary."""
    names = [contender.name for contender in contenders]
    memory = any(o.peak_bytes is not None for row in results.values() for o in row.values())
    header = ["problem"]
    lines = [[case] for case in results]
    for name in names:
        shown = [True, name != names[0], True, memory]
        header += [c for c, s in zip([name, "ratio", accuracy, "MiB"], shown, strict=True) if s]
        for line, row in zip(lines, results.values(), strict=True):
            cells = ["-", "", "", ""]
            if outcome := row.get(name):
                ratio = _best(row, [name]) / _best(row, names[:1])
                cells = [
                    duration(outcome.seconds),
                    "" if math.isnan(ratio) else f"{ratio:.2f}x",
                    _accuracy(outcome),
                    f"{outcome.peak_bytes / 2**20:,.0f}" if outcome.peak_bytes else "",
                ]
            line += [cell for cell, show in zip(cells, shown, strict=True) if show]
    figures = summary(results, contenders)
    text = [aligned([header, *lines])]
    text += [
        f"{name}: passed {t['passed']} of {t['run']}, {duration(t['seconds'])} in all"
        for name, t in figures["totals"].items()
    ]
    text += [
        f"Speed of {names[0]} over {rival}: {r['geometric_mean']:.2f}x (geometric mean of "
        f"{r['problems']} that both pass), least {r['least']:.2f}x, by totals {r['of_totals']:.2f}x"
        for rival, r in figures["ratios"].items()
    ]
    return "\n".join(text)


def plot(figure: Any, title: str, results: Results) -> None:
    """A performance profile (Dolan and More 2002) of the answers that passed."""
    names = list(dict.fromkeys(name for row in results.values() for name in row))
    slowdown = np.array(
        [[_best(r, [n]) / _best(r, names) for r in results.values()] for n in names]
    )
    end = 1.5 * np.max(slowdown, initial=2, where=~np.isnan(slowdown))
    axes = figure.subplots()
    for name, ratios in zip(names, slowdown, strict=True):
        steps = np.r_[1, np.sort(ratios[~np.isnan(ratios)]), end]
        share = [np.mean(ratios <= step) for step in steps]
        axes.step(steps, share, where="post", label=name)
    axes.set(xscale="log", xlim=(1, end), ylim=(0, 1.02))
    axes.set(xlabel="time over the fastest solver's", ylabel="share of problems passed")
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")


def environment() -> dict[str, Any]:
    """The hardware, and the versions of whichever solvers and libraries are installed."""
    versions = {"python": platform.python_version()}
    for name in DISTRIBUTIONS:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "processor": llvmlite.binding.get_host_cpu_name(),
        "cores": os.cpu_count(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "versions": versions,
    }


def _plain(value: Any) -> Any:
    """In the types of strict JSON, which has no NaN or infinity."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_json(path: Path, options: Any, sections: list[dict[str, Any]]) -> None:
    """Write a suite's results, with what is needed to repeat them."""
    settings = {k: v for k, v in dataclasses.asdict(options).items() if not isinstance(v, Path)}
    record = {"environment": environment(), "options": settings, "sections": sections}
    path.write_text(json.dumps(_plain(record), indent=1) + "\n", encoding="utf-8")
