"""Users' code, named `module:name`."""

import importlib
import os
import sys
from functools import reduce
from typing import Any

from saferl.errors import SettingsError, suggest


def module_of(reference: str) -> str:
    """The module of `module:name`, which may be written as a path below the working folder."""
    module = reference.partition(":")[0]
    return module.removesuffix(".py").removeprefix("./").replace("/", ".") if module.endswith(".py") else module


def import_named(reference: str) -> Any:
    """Import `module:name`. As with `python -m`, the working folder is searched too.

    Call this only on what the caller passed, never on a name read from a run.
    """
    module_name, name = module_of(reference), reference.partition(":")[2]
    if not all(part.isidentifier() for part in (*module_name.split("."), *name.split("."))):
        raise SettingsError(f"{reference!r} is not of the form module:name, such as my_project.envs:Warehouse.")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise SettingsError(f"Cannot import {reference!r} from {os.getcwd()}: {error}.") from error
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        raise SettingsError(f"{module_name} has no {name!r}.{suggest(name, dir(module))}") from None


def resolve_code(code: Any) -> Any:
    """Import `code` if it is a name; otherwise it is the thing itself."""
    return import_named(code) if isinstance(code, str) else code


def name_of(code: Any) -> str | None:
    """How a run records `code`. What has no importable name is described, in angle brackets."""
    if code is None or isinstance(code, str):
        return code
    name = getattr(code, "__qualname__", None)
    if name is None:
        return f"<{type(code).__module__}:{type(code).__qualname__} object>"
    return (
        f"<{code.__module__}:{name}>" if "<" in name or code.__module__ == "__main__" else f"{code.__module__}:{name}"
    )
