import json
import math

import pytest

from benchmarks import report
from benchmarks.bench import Bench, Options, UsageError
from benchmarks.cli import SUITES, main
from benchmarks.measure import Case, Contender, Outcome, Verdict
from tests.benchmarks.misbehaving import doubles, troubled, wrong

OURS = Contender("ours", doubles)
CASES = [
    Case(f"twice {n}", lambda n=n: n, lambda n, answer: Verdict(answer == 2 * n))
    for n in range(1, 5)
]


def test_a_failing_or_missing_peer_costs_only_its_own_results(tmp_path, capsys):
    peers = [
        Contender("troubled", troubled, requires="os"),
        Contender("wrong", wrong, requires="os"),
        Contender("absent", doubles, requires="a_module_that_is_not_installed"),
    ]
    with Bench("demo", Options(out=tmp_path, time_limit=2, budget=1e-4)) as bench:
        results = bench.compare("Costs in $ and $", CASES, [OURS, *peers])
    notes = [row["troubled"].verdict.note for row in results.values()]
    assert notes == ["crash", "time-out", "error", ""]
    printed = capsys.readouterr().out
    for text in ("Skipping absent", "ZeroDivisionError", "ours: passed 4", "wrong: passed 0"):
        assert text in printed
    stored = json.loads((tmp_path / "demo.json").read_text())
    assert stored["environment"]["versions"]["numpy"]
    assert stored["sections"][0]["results"]["twice 1"]["troubled"]["seconds"] is None
    assert stored["sections"][0]["summary"]["ratios"]["troubled"]["problems"] == 1
    assert (tmp_path / "demo-costs-in-and.png").stat().st_size > 0


def test_problems_and_solvers_are_picked_by_name():
    with Bench("demo", Options(problems=["TW* [23]"], solvers=["our?"], budget=1e-4)) as bench:
        results = bench.compare("Picked", CASES, [OURS, Contender("wrong", wrong)], memory=True)
    assert {case: list(row) for case, row in results.items()} == {
        "twice 2": ["ours"],
        "twice 3": ["ours"],
    }
    assert results["twice 2"]["ours"].peak_bytes > 2**20


def test_a_selection_that_matches_nothing_lists_the_names():
    with (
        pytest.raises(UsageError, match="twice 4"),
        Bench("demo", Options(problems=["x"])) as bench,
    ):
        bench.compare("Nothing", CASES, [OURS])


def test_ratios_count_only_answers_that_both_pass():
    def row(*seconds):
        return {n: Outcome(abs(s), Verdict(s > 0)) for n, s in zip("abc", seconds, strict=True)}

    results = {"x": row(1, 2, 3), "y": row(1, 8, 4), "z": row(1, -1, 8), "w": row(-1, 5, math.nan)}
    contenders = [Contender("a", doubles), *(Contender(n, doubles, requires="os") for n in "bc")]
    figures = report.summary(results, contenders)
    assert figures["totals"]["b"] == {"passed": 3, "run": 4, "seconds": 16}
    assert figures["ratios"]["b"]["geometric_mean"] == pytest.approx(4)
    assert figures["ratios"][report.BEST_PEER] == pytest.approx(
        {"problems": 3, "geometric_mean": 4, "least": 2, "of_totals": 14 / 3}
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["maros-meszaros"], "github.com/qpsolvers/maros_meszaros_qpbenchmark"),
        (["netlib", "--data", "nowhere"], "in nowhere"),
        (["mpc"], "needs --data"),
        (["dense", "--budget", "0"], "--budget"),
        (["stress", "--count", "0"], "--count"),
        (["dense", "--out", __file__], "--out"),
        (["dense", "--solvers", "pqip"], "PIQP"),
    ],
)
def test_misuse_is_explained(arguments, message, capsys, monkeypatch):
    monkeypatch.delenv("IPQP_DATA", raising=False)
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert message in capsys.readouterr().err


def test_help_lists_every_suite(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--help"])
    printed = capsys.readouterr().out
    assert all(f"\n  {name} " in printed for name in SUITES)
