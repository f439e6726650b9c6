"""Compiling a function with numba, once for an installation."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from numba import config, njit

Function = TypeVar("Function", bound=Callable)

_USUAL: dict[str, Any] = {"cache": True, "no_cfunc_wrapper": True}  # no kernel is called through a C pointer
_PACKAGE = Path(__file__).parent.parent
_CALLED_FROM_OTHER_FILES = ("functional", "envs/navigation", "networks")
_SOURCES = [path for folder in _CALLED_FROM_OTHER_FILES for path in sorted((_PACKAGE / folder).glob("*.py"))]
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()


def jit(**options: Any) -> Callable[[Function], Function]:
    def compile_and_cache(function: Function) -> Function:
        compiled: Any = njit(**_USUAL | options)(function)
        if not config.DISABLE_JIT:  # type: ignore[attr-defined]
            # Numba watches only a kernel's own file, and after an upgrade would go on running the old code of others.
            index = compiled._cache._cache_file
            index._source_stamp = (index._source_stamp, _DIGEST)
        return compiled

    return compile_and_cache
