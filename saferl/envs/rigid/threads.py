"""Sharing copies among threads, each with a mechanism of its own."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from saferl.envs.rigid.tables import Mechanism

_FEWEST_FOR_A_THREAD = 16  # copies. Fewer take less time than starting the thread does.


def share_out(job: Callable[..., int], mechanisms: Sequence[Mechanism], *columns: np.ndarray) -> int:
    """The sum of `job(mechanism, *views)` over parts of the `columns`, which have a row for each copy."""
    parts = min(len(mechanisms), len(columns[0]) // _FEWEST_FOR_A_THREAD)
    if parts < 2:
        return job(mechanisms[0], *columns)
    own, *others = zip(mechanisms, *(np.array_split(column, parts) for column in columns), strict=False)
    with ThreadPoolExecutor(len(others)) as pool:
        elsewhere = [pool.submit(job, *share) for share in others]
        return job(*own) + sum(each.result() for each in elsewhere)
