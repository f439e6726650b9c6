"""The built-in tasks, by id."""

from collections.abc import Sequence

from saferl.envs import oracle
from saferl.envs.batched import BatchedEnv
from saferl.envs.navigation import tasks as navigation
from saferl.envs.oracle import OracleEnv, OracleProblem
from saferl.envs.simulations import default_threads

Task = navigation.NavigationTask | OracleProblem
TASKS: dict[str, Task] = {**navigation.TASKS, **oracle.PROBLEMS}


def open_native(
    task: Task, num_envs: int, keys: Sequence[str] | None, threads: int | None = None
) -> BatchedEnv:
    """With `keys=None`, every `info` entry that the task declares is read."""
    if isinstance(task, OracleProblem):
        return OracleEnv(task, num_envs, keys)
    from saferl.envs.navigation.engine import NavigationEnv

    return NavigationEnv(task, num_envs, keys, threads or default_threads())


def default_keys(task: Task) -> tuple[str, ...]:
    """The costs to report when no limit names any."""
    return tuple(task.costs) if isinstance(task, OracleProblem) else ("cost",)
