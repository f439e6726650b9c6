"""Collecting whole episodes."""

from saferl.data.collector import Collector
from saferl.data.episodes import Episodes

__all__ = ["Collector", "Episodes"]
