"""The command line: `ipqp-bench SUITE`, or `python -m benchmarks SUITE` in a checkout."""

import argparse
import ast
import importlib
import os
from collections.abc import Sequence
from pathlib import Path

from .bench import Bench, Options, UsageError

SUITES = {
    path.stem.replace("_", "-"): path
    for path in sorted((Path(__file__).parent / "suites").glob("[a-z]*.py"))
}


def _summary(path: Path) -> str:
    docstring = ast.get_docstring(ast.parse(path.read_text(encoding="utf-8"))) or ""
    return docstring.partition("\n")[0]


def positive(text: str) -> float:
    """A number above zero. The function's name appears in argparse's message."""
    if not 0 < float(text) < float("inf"):
        raise ValueError(text)
    return float(text)


def natural(text: str) -> int:
    """A whole number above zero."""
    return int(positive(str(int(text))))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ipqp-bench",
        description="Time ipqp beside its installed peers, and check every answer.",
        epilog="suites:\n" + "\n".join(f"  {n:16}{_summary(p)}" for n, p in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("suites", nargs="+", choices=SUITES, metavar="SUITE", help="one or more of those below")
    add("--out", type=Path, metavar="DIR", help="write JSON and plots here")
    add(
        "--data",
        type=Path,
        metavar="DIR",
        default=os.environ.get("IPQP_DATA"),
        help="folder of the public test problems (default: $IPQP_DATA)",
    )
    add("--problems", nargs="+", metavar="NAME", help="only these problems; * and ? match")
    add("--solvers", nargs="+", metavar="NAME", help="only these solvers; * and ? match")
    add(
        "--time-limit",
        type=positive,
        metavar="S",
        help="seconds for one peer on one problem (default: set by the suite)",
    )
    add(
        "--budget",
        type=positive,
        metavar="S",
        default=Options.budget,
        help="repeat each call for this many seconds, and keep the best (default: %(default)s)",
    )
    add(
        "--absolute",
        type=positive,
        metavar="TOL",
        help="public test problems: ask for, and judge by, this absolute tolerance",
    )
    add(
        "--count",
        type=natural,
        metavar="N",
        default=Options.count,
        help="stress: problems for each back end (default: %(default)s)",
    )
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the suites that the command line names."""
    parser = _parser()
    chosen = vars(parser.parse_args(arguments))
    try:
        for name in chosen.pop("suites"):
            suite = importlib.import_module(f".suites.{SUITES[name].stem}", __package__)
            with Bench(name, Options(**chosen)) as bench:
                suite.run(bench)
    except UsageError as error:
        parser.exit(2, f"{parser.prog}: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, f"\n{parser.prog}: interrupted\n")
