from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp

from benchmarks import families
from benchmarks.check import errors, infeasibility_error, judge, unboundedness_error
from benchmarks.solvers import CLARABEL, DAQP, PIQP, PIQP_STAGES, PROXQP, Answer

# min |x|^2 / 2 - 3 x0 - 3 x1 - x2  with  x0 = 1,  x0 + x1 <= 3,  x2 >= 2.
QP = {
    "P": np.eye(3),
    "q": np.array([-3.0, -3.0, -1.0]),
    "A": np.array([[1.0, 0, 0]]),
    "b": np.ones(1),
    "G": sp.csc_matrix([[1.0, 1, 0]]),
    "h": np.array([3.0]),
    "lb": np.array([-1e20, -np.inf, 2]),
}
BEST = Answer("optimal", 1, np.array([1.0, 2, 2]), np.ones(1), np.ones(1), np.array([0, 0, -1.0]))


def multipliers(y, z, z_box):
    return SimpleNamespace(y=np.array(y, float), z=np.array(z, float), z_box=np.array(z_box, float))


def test_errors_are_those_worked_by_hand():
    assert errors(QP, BEST) == ((0, 0, 0), (0, 0, 0))
    absolute, relative = errors(QP, BEST._replace(x=np.array([1.0, 3, 2])))
    assert absolute == (1, 1, 2)
    assert relative == pytest.approx((1 / 5, 1 / 4, 2 / 8))


def test_a_multiplier_on_a_missing_limit_is_a_dual_error():
    stray = BEST._replace(y=np.array([1.5]), z_box=np.array([-0.5, 0, -1]))
    assert errors(QP, stray)[0].dual == 0.5


@pytest.mark.parametrize("change", [{"status": "max_iter"}, {"z": np.array([np.nan])}])
def test_another_status_or_nan_fails(change):
    assert judge(QP, BEST).ok
    assert not judge(QP, BEST._replace(**change)).ok


def test_an_absolute_tolerance_is_stricter():
    near = BEST._replace(x=BEST.x + 1e-8)
    assert judge(QP, near).ok
    assert not judge(QP, near, absolute=1e-9).ok


def test_only_a_farkas_proof_shows_infeasibility():
    conflict = QP | {"lb": np.array([-np.inf, 4, 2])}
    proof = multipliers([-1], [1], [0, -1, 0])
    assert infeasibility_error(conflict, proof) == 0
    assert infeasibility_error(conflict, multipliers([-1], [1], [0, -0.75, 0])) == 0.25
    assert infeasibility_error(conflict, multipliers([0], [0], [0, 0, 0])) == np.inf
    assert infeasibility_error(QP, proof) == np.inf


def test_only_a_flat_feasible_descent_shows_unboundedness():
    lp, up = QP | {"P": None}, np.array([0, 0, 1.0])
    assert unboundedness_error(lp, up) == 0
    assert unboundedness_error(lp, np.array([0, 1.0, 0])) == 1 / 3
    assert unboundedness_error(lp, -up) == np.inf
    assert unboundedness_error(QP, up) == 1


@pytest.mark.parametrize("peer", [PIQP, PIQP_STAGES, CLARABEL, DAQP, PROXQP], ids=lambda p: p.name)
def test_each_peer_is_read_with_our_signs(peer):
    pytest.importorskip(peer.requires)
    for qp in (QP, families.inequality(8), families.banded(8), families.portfolio(8)):
        assert judge(qp, peer.read(qp, peer.prepare(qp)())).ok
