"""The Safety-Gymnasium suite in Gymnasium's registry. `import saferl` runs this, so it imports little."""

import gymnasium

from saferl.envs.navigation import tasks as navigation
from saferl.envs.velocity import tasks as velocity

SUITE: dict[str, navigation.NavigationTask | velocity.VelocityTask] = {**navigation.TASKS, **velocity.TASKS}


def register_tasks() -> None:
    for task in SUITE.values():
        gymnasium.register(
            f"saferl/{task.name}",
            entry_point="saferl.envs.gym:TaskEnv",
            vector_entry_point="saferl.envs.gym:TaskVectorEnv",
            max_episode_steps=task.horizon,
            kwargs={"task": task.name},
        )
