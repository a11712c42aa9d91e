"""ipqp passes a slice of each suite's problems."""

import json

import pytest

import ipqp
from benchmarks import families, planted, public
from benchmarks.check import judge
from benchmarks.cli import main
from benchmarks.suites import estimators, sparse

PUBLIC = [
    *(
        f"maros_meszaros/{name}.mat"
        for name in (
            *("AUG3DQP", "CONT-050", "CVXQP1_M", "DUAL1", "DUALC8", "GENHS28", "HS21", "HS118"),
            *("KSIP", "LISWET1", "PRIMALC1", "QAFIRO", "QCAPRI", "QFORPLAN", "VALUES", "YAO"),
        )
    ),
    *(f"netlib/feasible/{name}.mat" for name in ("adlittle", "agg", "bore3d", "e226", "israel")),
    *(f"netlib/infeasible/{name}.mat" for name in ("bgdbg1", "galenet", "itest2", "klein1")),
    *("mpc/LIPMWALK0.npz", "mpc/QUADCMPC3.npz", "mpc/WHLIPBAL0.npz", "mpc/scenario_mpc.mat"),
]


@pytest.mark.parametrize("name", PUBLIC)
def test_public_problems_pass_the_checker(name, public_data):
    qp = public.load(public_data / name)
    verdict = judge(qp, ipqp.solve(**qp), "infeasible" if "infeasible" in name else "optimal")
    assert verdict.ok, verdict


@pytest.mark.parametrize(
    "family", [*families.DENSE, *sparse.SIZES, families.banded], ids=lambda f: f.__name__
)
def test_families_pass_the_checker(family):
    qp = family(40)
    verdict = judge(qp, ipqp.solve(**qp))
    assert verdict.ok, verdict


@pytest.mark.filterwarnings("ignore::ipqp.ConvergenceWarning")
@pytest.mark.parametrize("back_end", planted.BACK_ENDS)
def test_planted_problems_get_their_verdicts(back_end):
    problems = [planted.generate(back_end, seed) for seed in range(96)]
    grades = {p.name: planted.grade(p, ipqp.solve(**p.arguments)) for p in problems}
    misses = {name: grade for name, grade in grades.items() if grade != "right"}
    assert list(misses.values()) in ([], ["undecided"]), misses  # Giving up is rare, never wrong.


@pytest.mark.parametrize(
    ("suite", "problems"),
    [
        ("dense", ["portfolio 10", "svr-dual 100"]),
        (
            "programs",
            ["resolve control 10", "* box-equality 100", "* entropy 20", "* portfolio 30"],
        ),
    ],
)
def test_suites_run_from_the_command_line(suite, problems, tmp_path):
    selection = ["--problems", *problems, "--solvers", "ipqp", "ipqp-paired", "piqp"]
    main([suite, *selection, "--budget", "1e-4", "--out", str(tmp_path)])
    sections = json.loads((tmp_path / f"{suite}.json").read_text())["sections"]
    assert len(sections) == len(problems)
    for section in sections:
        assert all(
            total["passed"] == total["run"] for total in section["summary"]["totals"].values()
        )


def test_the_stress_suite_counts_every_problem(tmp_path):
    main(["stress", "--problems", "dense", "--count", "8", "--out", str(tmp_path)])
    rows = json.loads((tmp_path / "stress.json").read_text())["sections"][-1]["rows"]
    assert [(row["solver"], row["right"], row["crash"]) for row in rows[:1]] == [("ipqp", 8, 0)]
    assert [row["solver"] for row in rows[1:] if row["right"]] == ["PIQP", "Clarabel"]


def test_the_estimators_judges_pass_exact_fits_and_fail_others():
    X, y = estimators.clusters(150, 3)
    for task, judge_fit in (
        (estimators.Task("SVC", X, y, 1.0), estimators.judge_classes),
        (estimators.Task("SVC", X, y % 2, 1.0), estimators.judge_classes),
        (estimators.Task("NuSVR", X, X[:, 0] * y, 1.0), estimators.judge_nu),
    ):
        ours = estimators.CONTENDERS[0]
        model = ours.read(task, ours.prepare(task)())
        assert judge_fit(task, model).ok
        assert not judge_fit(task, model._replace(intercept=model.intercept + 0.01)).ok
