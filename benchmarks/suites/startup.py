"""The first solve ever, which compiles, and the start of a later process."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ipqp

from ..bench import Bench
from ..report import duration

REPEATS = 3
BASELINE = "import numba\n@numba.njit(cache=True)\ndef twice(x): return 2 * x\nassert twice(1) == 2"
PROGRAMS = {
    "dense solve": """
import numpy as np, ipqp
assert ipqp.solve(np.eye(5) + 1, np.arange(5.0), A=np.ones((1, 5)), b=[1], lb=0).success
""",
    "sparse solve": """
import numpy as np, scipy.sparse as sp, ipqp
P = sp.diags([-1.0, 3.0, -1.0], [-1, 0, 1], shape=(2000, 2000), format="csc")
assert ipqp.solve(P, np.sin(np.arange(2000)), lb=0).success
""",
    "SVR fit": """
import numpy as np, svr
X = np.random.default_rng(0).standard_normal((2000, 3))
assert svr.SVR().fit(X, np.sin(X.sum(axis=1))).predict(X).shape == (2000,)
""",
}


def _cold_and_warm(source: str) -> tuple[float, float]:
    """Seconds for a whole process with an empty cache, and the best of those that follow it."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "program.py")
        script.write_text(source, encoding="utf-8")
        root = str(Path(ipqp.__file__).parents[1])
        environment = os.environ | {"NUMBA_CACHE_DIR": folder, "PYTHONPATH": root}
        times = []
        for _ in range(1 + REPEATS):
            start = time.perf_counter()
            subprocess.run([sys.executable, script], env=environment, check=True)
            times.append(time.perf_counter() - start)
    return times[0], min(times[1:])


def run(bench: Bench) -> None:
    names = list(filter(bench.wants, PROGRAMS))
    if not names:
        return
    programs = {"one cached Numba function": BASELINE} | {name: PROGRAMS[name] for name in names}
    times = []
    for name, source in programs.items():
        bench.progress(f"Start-up: {name}")
        times.append((name, *_cold_and_warm(source)))
    rows = [
        [name, duration(cold), duration(warm), f"{warm / times[0][2]:.2f}x"]
        for name, cold, warm in times
    ]
    bench.table("Start-up", ["program", "first ever", "later", "later, over one function"], rows)
