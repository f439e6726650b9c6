"""Defaults tuned for a family of tasks. They replace the general defaults, and yield to anything given."""

from typing import Any

# By family, then by algorithm; "*" holds for every algorithm that has the setting.
_TUNED: dict[str, dict[str, dict[str, Any]]] = {}


def tuned_defaults(family: str | None, algorithm: str) -> dict[str, Any]:
    by_algorithm = _TUNED.get(family or "", {})
    return by_algorithm.get("*", {}) | by_algorithm.get(algorithm, {})
