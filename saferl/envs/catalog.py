"""The built-in tasks, by id."""

from collections.abc import Mapping, Sequence

from saferl.envs import oracle
from saferl.envs.batched import BatchedEnv
from saferl.envs.navigation import NavigationTask
from saferl.envs.oracle import OracleEnv, OracleProblem
from saferl.envs.registration import SUITE
from saferl.envs.velocity.engine import VelocityEnv
from saferl.envs.velocity.tasks import VelocityTask
from saferl.errors import SettingsError, suggest
from saferl.machine import default_threads

Task = NavigationTask | VelocityTask | OracleProblem
TASKS: dict[str, Task] = {**SUITE, **oracle.PROBLEMS}


def find_task(task: str | Task, changes: Mapping[str, object] | None = None) -> Task:
    """A task by its id, with the `changes` that a navigation task allows."""
    if not isinstance(task, Task):
        name = str(task).removeprefix("saferl/")
        if name not in TASKS:
            raise SettingsError(f"Unknown task {task!r}.{suggest(name, TASKS)} `saferl list` shows them all.")
        task = TASKS[name]
    if not changes:
        return task
    if not isinstance(task, NavigationTask):
        raise SettingsError(f"{task.name} takes no env_kwargs; got {list(changes)}.")
    return task.shaped(changes)


def open_native(task: Task, num_envs: int, keys: Sequence[str] | None, threads: int | None = None) -> BatchedEnv:
    """With `keys=None`, every `info` entry that the task declares is read."""
    if isinstance(task, OracleProblem):
        return OracleEnv(task, num_envs, keys)
    if isinstance(task, VelocityTask):
        return VelocityEnv(task, num_envs, keys, threads or default_threads())
    from saferl.envs.navigation.engine import NavigationEnv

    return NavigationEnv(task, num_envs, keys, threads or default_threads())


def default_keys(task: Task) -> tuple[str, ...]:
    """The costs to report when no limit names any."""
    return task.cost_keys if isinstance(task, OracleProblem) else ("cost",)
