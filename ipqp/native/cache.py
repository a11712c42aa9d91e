"""A disk cache for compiled entry points.

Numba's own cache misses edits to a callee in another file, raises when no folder is writable,
trusts damaged files, and shares one index between processes that may race for it. Here each
compiled signature is one checksummed file, written atomically and named after all it depends on.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import caching, compiler, serialize
from numba.misc.appdirs import user_cache_dir

config: Any = numba.config  # Its attributes are made at run time.
PACKAGE = Path(__file__).parents[1]
IMPORT = re.compile(rb"^from (ipqp[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
CHECKSUM_BYTES = hashlib.sha256().digest_size


def folders() -> list[Path]:
    """Where compiled code is looked for. It is written to the first that allows it."""
    chosen = [Path(config.CACHE_DIR) / "ipqp"] if config.CACHE_DIR else []
    return chosen or [PACKAGE / "__pycache__", Path(user_cache_dir("ipqp", appauthor=False))]


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@functools.cache
def _read(module: str) -> tuple[bytes, list[str]]:
    """The hash of a module's source, and the names in this package that it imports."""
    path = PACKAGE.parent.joinpath(*module.split("."))
    for file in (path.with_suffix(".py"), path / "__init__.py"):
        if file.is_file():
            text = file.read_bytes()
            names = [
                name.decode()
                for parent, members in IMPORT.findall(text)
                for name in (parent, *(parent + b"." + m for m in re.findall(rb"\w+", members)))
                if name != b"ipqp"  # It only exports, and would bring in everything.
            ]
            return hashlib.sha256(text).digest(), names
    return b"", []


def _homes(kinds: Any) -> list[str]:
    """The modules that define these named tuple types, and so the kernels chosen by them."""
    return [
        module
        for kind in kinds
        if hasattr(kind, "instance_class")
        for module in (kind.instance_class.__module__, *_homes(kind))
    ]


def _stamp(*modules: str) -> str:
    """A digest of modules and of all that they import from this package, however indirectly."""
    seen: dict[str, bytes] = {}
    pending = list(modules)
    while pending:
        name = pending.pop()
        if name not in seen:
            seen[name], imports = _read(name)
            pending += imports
    return _digest(sorted(seen.items()))


@functools.cache
def _announce() -> None:
    print("ipqp: compiling for this machine; later runs load the result", file=sys.stderr)


class Cache(caching.NullCache):
    """Keeps the compiled forms of one function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._module = function.__module__
        self._name = f"{function.__module__}.{function.__qualname__}"

    def _file_name(self, signature: Any, codegen: Any) -> tuple[str, str]:
        """What tells live variants apart, and what changes when a variant goes stale."""
        variant = _digest(
            str(signature), codegen.magic_tuple(), sys.implementation.cache_tag, config.BOUNDSCHECK
        )
        sources = _stamp(self._module, *_homes(signature))
        release = _digest(sources, numba.__version__, np.__version__)
        return f"{self._name}-{variant}-", f"{release}.nbc"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        name = "".join(self._file_name(sig, target_context.codegen()))
        for folder in folders():
            with contextlib.suppress(OSError):
                stored = (folder / name).read_bytes()
                checksum, payload = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
                if hashlib.sha256(payload).digest() == checksum:
                    return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))
        _announce()
        return None

    def enable(self) -> None:
        """Always on."""

    def save_overload(self, sig: Any, data: Any) -> None:
        if data.library.has_dynamic_globals:
            raise TypeError(f"{self._name} holds an address of this process, so it cannot be kept")
        variant, release = self._file_name(sig, data.codegen)
        payload = serialize.dumps(data._reduce())
        for folder in folders():
            with contextlib.suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                draft = folder / f"{variant}{os.urandom(8).hex()}.tmp"
                draft.write_bytes(hashlib.sha256(payload).digest() + payload)
                draft.replace(folder / (variant + release))
                for old in folder.glob(f"{variant}*.nbc"):
                    if old.name != variant + release:
                        old.unlink()
                return
