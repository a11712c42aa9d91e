"""The compile cache, tried on a copy of the package's machinery with one tiny entry point."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ipqp

ENTRY = """
from ipqp.callee import step
from ipqp.native.jit import Unchecked

@Unchecked
def twice(x):
    return step(step(x))
"""
CALLEE = """
from ipqp.native.jit import kernel

@kernel
def step(x):
    return x + {}
"""
PROGRAM = """
import sys, numba
from ipqp.native import cache
from ipqp.tiny import twice
cache.user_cache_dir = lambda *_, **__: "user"
{}
print(twice[None](1))
"""


class Install:
    def __init__(self, root):
        self.root, self.package = root, root / "ipqp"
        source, compiled = Path(ipqp.__file__).parent, shutil.ignore_patterns("__pycache__")
        shutil.copytree(source / "native", self.package / "native", ignore=compiled)
        for name, text in {"__init__": "", "tiny": ENTRY, "callee": CALLEE.format(1)}.items():
            (self.package / f"{name}.py").write_text(text)

    def start(self, prelude="", **variables):
        kept = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"}
        return subprocess.Popen(
            [sys.executable, "-c", PROGRAM.format(prelude)],
            cwd=self.root,
            env=kept | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, prelude="", **variables):
        return _finish(self.start(prelude, **variables))

    def files(self):
        return sorted(p for p in self.root.rglob("ipqp.tiny*"))

    def block(self, folder):
        """A file in a folder's place stops even an administrator from writing there."""
        (self.root / folder).write_text("")


def _finish(process):
    """The answer, and whether the process compiled."""
    out, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    assert err == "" or (err.startswith("ipqp: compiling") and err.count("\n") == 1)
    return int(out), bool(err)


@pytest.fixture
def install(tmp_path):
    return Install(tmp_path)


def test_processes_that_start_together_leave_one_good_file(install):
    processes = [install.start() for _ in range(8)]
    assert {_finish(process)[0] for process in processes} == {3}
    assert len(install.files()) == 1
    assert install.run() == (3, False)


def test_a_damaged_file_is_replaced(install):
    assert install.run() == (3, True)
    (file,) = install.files()
    good = file.read_bytes()
    for bad in (b"", good[:-200] + bytes(100) + good[-100:]):
        file.write_bytes(bad)
        assert install.run() == (3, True)
    assert install.run() == (3, False)


def test_an_upgrade_of_a_callee_or_of_numba_replaces_the_file(install):
    install.run()
    (install.package / "callee.py").write_text(CALLEE.format(100))
    assert install.run() == (201, True)
    assert install.run("numba.__version__ += '.1'") == (201, True)
    assert len(install.files()) == 1


def test_a_read_only_install_uses_the_users_folder(install):
    install.block("ipqp/__pycache__")
    assert [install.run(), install.run()] == [(3, True), (3, False)]
    assert [file.parent.name for file in install.files()] == ["user"]


def test_with_nowhere_to_write_it_still_runs(install):
    install.block("ipqp/__pycache__")
    install.block("user")
    assert install.run() == (3, True)


def test_numbas_setting_chooses_the_folder(install):
    assert install.run(NUMBA_CACHE_DIR="chosen") == (3, True)
    assert [file.parent for file in install.files()] == [install.root / "chosen" / "ipqp"]
