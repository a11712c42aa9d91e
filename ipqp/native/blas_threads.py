"""Keeps BLAS to one thread while our own threads fill the cores."""

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any


class _Blas:
    """BLAS's thread count belongs to the process, so the last caller to leave restores it."""

    def __init__(self) -> None:
        from threadpoolctl import ThreadpoolController  # Slow to import and to set up.

        self.libraries = ThreadpoolController().select(user_api="blas")
        self.lock, self.callers = threading.Lock(), 0
        self.limit: Any = None


_blas: dict[int, _Blas] = {}  # By process, since a fork may copy a lock that is held.


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """For tasks that call BLAS on every core, whose own threads would only get in their way."""
    blas = _blas.get(os.getpid()) or _blas.setdefault(os.getpid(), _Blas())
    with blas.lock:
        if not blas.callers:
            blas.limit = blas.libraries.limit(limits=1)
        blas.callers += 1
    try:
        yield
    finally:
        with blas.lock:
            blas.callers -= 1
            if not blas.callers:
                blas.limit.restore_original_limits()
