"""The official engine as a batched environment."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from saferl.envs.adapters.copies import Copies
from saferl.envs.adapters.processes import ProcessPool
from saferl.envs.navigation.anatomy import anatomy_of
from saferl.envs.navigation.symmetry import mirror_of
from saferl.envs.navigation.tasks import NavigationTask
from saferl.envs.official.install import official_python
from saferl.envs.registration import SUITE
from saferl.envs.spaces import rebuild_space
from saferl.errors import SettingsError, suggest
from saferl.machine import default_threads
from saferl.settings import EnvSettings
from saferl.settings.base import VELOCITY

_ADAPTER = str(Path(__file__).with_name("adapter.py"))
_COPIES = 8


class OfficialEnv(Copies):
    """With `keys=None`, only `cost` is read. For `record`, see the adapter."""

    engine = "official"
    pool: ProcessPool

    def __init__(
        self,
        task_id: str,
        settings: EnvSettings,
        keys: Sequence[str] | None,
        extra_keys: Sequence[str] = (),
        record: int = 0,
    ) -> None:
        if settings.workers == 0:
            raise SettingsError("The official engine runs in worker processes, so workers cannot be 0.")
        workers = settings.workers or settings.threads or default_threads()
        recipe = ("script", _ADAPTER, (task_id, settings.env_kwargs, record))
        pool = ProcessPool(
            task_id, recipe, settings.num_envs or _COPIES, workers, settings.worker_timeout, official_python()
        )
        observations, actions, *_ = pool.call("describe")
        if observations["type"] == "unknown":
            pool.close()
            hint = suggest(task_id, observations["near"])
            raise SettingsError(f"safety-gymnasium 1.0.0 has no task {task_id!r}.{hint}")
        pool.observation_space, pool.action_space = rebuild_space(observations), rebuild_space(actions)
        super().__init__(task_id, pool, settings, ("cost",) if keys is None else keys, extra_keys)
        task = SUITE.get(task_id)
        self.family = task.family if task else VELOCITY if "Velocity" in task_id else None
        if isinstance(task, NavigationTask) and not (settings.env_kwargs or settings.cost_fn):
            self.mirror = mirror_of(task, anatomy_of(task.described_robot))

    def largest_step_cost(self, key: str) -> float | None:
        return None if self._cost_fn or not key.startswith("cost") else 1.0

    def smallest_step_cost(self, key: str) -> float | None:
        return None if self.largest_step_cost(key) is None else 0.0

    def reset(self, ids: np.ndarray, seeds: np.ndarray, options: Mapping[str, object] | None = None) -> np.ndarray:
        if options:
            raise SettingsError(
                f"The official engine takes no reset options, such as fixed scenes; got {list(options)}."
            )
        return super().reset(ids, seeds)
