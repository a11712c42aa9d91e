"""`python -m ipqp compile` leaves nothing to be compiled."""

from tests.ipqp.problems import python


def test_its_jobs_reach_every_entry_point_in_every_form_that_users_need():
    done = python("""
        import gc, importlib, pkgutil
        import numba, numpy as np, scipy.sparse as sp
        import ipqp, svr
        from benchmarks import families
        from ipqp import precompile
        from ipqp.native.cache import Cache

        for module in pkgutil.walk_packages(ipqp.__path__, "ipqp."):
            if module.name not in ("ipqp.cvxpy", "ipqp.qpsolvers"):
                importlib.import_module(module.name)
        kind = numba.core.dispatcher.Dispatcher
        entries = [o for o in gc.get_objects() if type(o).__mro__.count(kind)]
        entries = [e for e in entries if isinstance(e._cache, Cache)]

        def forms():
            return {(e._cache._name, str(s)) for e in entries for s in e.signatures}

        for stage in precompile.STAGES:
            for job in stage:
                job()
        print(len(entries) > 30, [e._cache._name for e in entries if not e.signatures])

        before = forms()
        for family in (*families.DENSE, families.lasso, families.control, families.banded):
            ipqp.solve(**family(150))
        X = np.random.default_rng(0).standard_normal((1100, 3))
        y, wide = np.sin(X.sum(axis=1)), sp.random(300, 100, 0.05, "csr", random_state=0)
        for model in (
            svr.SVR(), svr.SVR(kernel="linear"), svr.SVR(rank=20), svr.NuSVR(),
            svr.SVR(kernel="laplacian", loss="huber"), svr.SVR(kernel=lambda A, B: A @ B.T),
        ):
            model.fit(X.astype(np.float32), y).predict(X)
        svr.SVC().fit(X, y.round()).predict(X[:1])
        svr.SVR().fit(wide, y[:300]).predict(wide)
        svr.PKSVR(monotonic_cst=[1, 0]).fit(X[:40, :2], y[:40]).predict(X[:, :2])
        print(sorted(forms() - before))
    """)
    assert done.stdout.splitlines() == ["True []", "[]"]


def test_it_says_when_there_is_nowhere_to_write(tmp_path):
    (tmp_path / "file").touch()
    done = python(f"""
        import os, runpy, sys
        os.environ["NUMBA_CACHE_DIR"], sys.argv[1:] = {str(tmp_path / "file")!r}, ["compile"]
        try:
            runpy.run_module("ipqp", run_name="__main__")
        except SystemExit as end:
            print(end)
    """)
    assert "Set NUMBA_CACHE_DIR to a writable folder" in done.stdout
