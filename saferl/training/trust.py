"""Settings read from a run may name code. None of it is imported unless the caller names it too."""

from collections.abc import Collection, Mapping
from typing import Any

from saferl.errors import StorageError
from saferl.settings.code import import_named, module_of

_CODE_SETTINGS = ("algorithm", "env", "eval_env", "cost_fn", "network", "rule")


def _is_description(value: Any) -> bool:
    """Whether `value` holds something that was recorded only as <a description>."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list):
        return any(map(_is_description, value))
    return isinstance(value, str) and value.startswith("<") and value.endswith(">")


def trusted_settings(recorded: Mapping[str, Any], imports: Collection[str]) -> dict[str, Any]:
    """Return `recorded`, if all the code that it names lies in the modules `imports`, which are imported."""
    allowed = {module_of(reference) for reference in imports}
    for name, value in recorded.items():
        flag = "--" + name.replace("_", "-")
        if _is_description(value):
            raise StorageError(
                f"The run's {name} was {value}, which cannot be rebuilt. Pass it again ({flag})."
            )
        if (
            name in _CODE_SETTINGS
            and isinstance(value, str)
            and ":" in value
            and module_of(value) not in allowed
        ):
            raise StorageError(
                f"The run's {name} is {value!r}, and nothing is imported from a run by itself. "
                f"If you trust that code, add --import {module_of(value)}"
            )
    for module in sorted(allowed):
        import_named(f"{module}:__name__")
    return dict(recorded)
