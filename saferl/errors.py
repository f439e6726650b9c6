"""The errors that a user can put right. The command line prints them without a traceback."""

import difflib
from collections.abc import Iterable


class SaferlError(Exception):
    """Base of every error that saferl raises on purpose."""


class SettingsError(SaferlError, ValueError):
    """A setting, name or argument is wrong."""


class EnvError(SaferlError, RuntimeError):
    """An environment cannot be used, or gave something that cannot be learned from."""


class StorageError(SaferlError, OSError):
    """A run folder, checkpoint or policy file cannot be read or written."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the nearest known word, or "" if none is near."""
    by_lower = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[nearest[0]]!r}?" if nearest else ""
