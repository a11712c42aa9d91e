"""What users pickled with a released version still opens, and gives the same answers.

Each file in a version's folder holds (object, inputs, expected). They are never made again: a
change to what is stored needs a new format version, a migration and a new folder. To fill that
folder, run `python -m tests.stored.test_stored FOLDER`.
"""

import pickle
import pickletools
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import ipqp
import svr
from ipqp.result import FIELDS

FILES = sorted(Path(__file__).parent.glob("v*/*.pickle"))
each_file = pytest.mark.parametrize("file", FILES, ids=lambda f: f"{f.parent.name}-{f.stem}")


def _objects():
    rng = np.random.default_rng(0)
    X, new = rng.uniform(-1, 1, (30, 2)), rng.uniform(-1.2, 1.2, (8, 2))
    y = X[:, 0] + np.cos(2 * X[:, 1]) + 0.1 * rng.standard_normal(30)
    classes = np.array(["low", "middle", "high"])[np.digitize(y, [0.2, 0.9])]
    shapes = [svr.Increasing(0), svr.Bounds(lower=-1), svr.Equals(1.0, at=[[0.0, 0.0]])]
    others = [
        svr.Symmetric(odd=True),
        svr.Slope(1, upper=2.0),
        svr.Convex(0, where={0: (0.5, 1.0)}, penalty=1.0),
        svr.Order([[0.0, 0.0]], [[0.5, 0.0]]),
        svr.Linear(np.ones((1, 30)), upper=30.0),
    ]
    regressors = {
        "svr": svr.SVR(standardize=True),
        "svr-linear": svr.SVR(kernel="linear"),
        "svr-rank": svr.SVR(rank=10, random_state=0),
        "nu-svr": svr.NuSVR(),
        "pksvr": svr.PKSVR(constraints=shapes),
        "pksvr-symmetric": svr.PKSVR(constraints=others),
        "multiple-kernel-svr": svr.MultipleKernelSVR(kernels=["rbf", "linear"]),
    }
    models = {name: model.fit(X, y) for name, model in regressors.items()}
    models["svr-sparse"] = svr.SVR().fit(sp.csr_array(X), y)
    models["svc"] = svr.SVC().fit(X, classes)
    models["cascade"] = svr.Cascade(svr.SVC()).fit(X, y > 0.9)
    models["simplified"] = svr.simplify(svr.SVR().fit(X, y), n_vectors=5)
    models["simplified-quadratic"] = svr.simplify(svr.SVR(kernel="poly", degree=2).fit(X, y))
    P, q = np.eye(2) + 1, [1.0, -2.0]
    results = {
        "result": ipqp.solve(P, q, G=[1, 1], h=2, A=[1, -1], b=0.5, lb=0),
        "result-infeasible": ipqp.solve(P, q, G=[1, 1], h=-1, lb=0),
        "result-batch": ipqp.solve_batch(P, q, G=[1, 1], h=[[2], [-1]], lb=0),
    }
    return {name: (model, new) for name, model in models.items()} | {
        name: (result, None) for name, result in results.items()
    }


def _outputs(stored, inputs):
    if isinstance(stored, ipqp.Result):
        numbers = {name: getattr(stored, name) for name in FIELDS[1:-1]}
        return numbers | {"status": np.asarray(stored.status, str), "explain": stored.explain()}
    methods = [name for name in ("predict", "decision_function") if hasattr(stored, name)]
    return {name: getattr(stored, name)(inputs) for name in methods}


@each_file
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_stored_object_gives_the_same_answers(file):
    stored, inputs, expected = pickle.loads(file.read_bytes())
    outputs = _outputs(stored, inputs)
    assert repr(stored)
    for name, value in expected.items():
        if np.asarray(value).dtype.kind == "f":
            np.testing.assert_allclose(outputs[name], value, rtol=1e-9, atol=1e-12)
        else:
            np.testing.assert_array_equal(outputs[name], value)


@each_file
def test_nothing_compiled_is_stored(file):
    words = {word for _, word, _ in pickletools.genops(file.read_bytes()) if isinstance(word, str)}
    assert [
        w for w in words if w.startswith(("numba", "llvmlite", "ipqp.native", "ipqp.core"))
    ] == []


def test_every_estimator_is_among_the_stored():
    kinds = {type(pickle.loads(file.read_bytes())[0]) for file in FILES}
    exported = (getattr(svr, name) for name in svr.__all__)
    assert {kind for kind in exported if hasattr(kind, "predict")} | {ipqp.Result} <= kinds


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    for name, (stored, inputs) in _objects().items():
        contents = stored, inputs, _outputs(stored, inputs)
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(contents, protocol=4))
