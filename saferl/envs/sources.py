"""From whatever a user calls an environment to a batched one."""

import warnings
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import gymnasium

from saferl.envs.batched import BatchedEnv
from saferl.envs.catalog import TASKS, Task, default_keys, open_native
from saferl.envs.copies import Copies
from saferl.envs.gym import TaskEnv, TaskVectorEnv
from saferl.errors import EnvError, SettingsError, suggest
from saferl.settings import EnvSettings
from saferl.settings.code import import_named, resolve_code

_NATIVE_COPIES, _USER_COPIES = 256, 8


def make_batched(env: Any, **settings: Any) -> BatchedEnv:
    """Put `env` behind the batched interface. `settings` are the environment settings of `saferl.train`.

    Each step reads the costs that `cost_limit` names; without one, the cost if the environment has one.
    """
    return open_env(EnvSettings(env=env, **settings))


def open_env(
    settings: EnvSettings, keys: Sequence[str] | None = None, extra_keys: Sequence[str] = ()
) -> BatchedEnv:
    """Read `keys` in place of the usual costs, and `extra_keys` beside them."""
    keys = keys if keys is not None else tuple(settings.cost_limit) or None
    source = _look_up(settings.env)
    if isinstance(source, Task):
        if settings.env_kwargs:
            raise SettingsError(f"{source.name} takes no env_kwargs; got {list(settings.env_kwargs)}.")
        if settings.cost_fn is None:
            keys = (*(default_keys(source) if keys is None else keys), *extra_keys)
            return open_native(source, settings.num_envs or _NATIVE_COPIES, keys, settings.threads)
        name, source = source.name, partial(TaskEnv, source)
    else:
        name = _display_name(settings.env)

    if _is_factory(source):
        envs = _build_copies(name, partial(source, **settings.env_kwargs), settings.num_envs)
    elif settings.env_kwargs:
        raise SettingsError(
            f"env_kwargs cannot reach {name}, which is already built. Pass its class instead."
        )
    else:
        envs = _copy_instance(name, source, settings.num_envs or 1)
    copies = Copies(name, envs, keys, resolve_code(settings.cost_fn), owned=_is_factory(source))
    copies.keys += tuple(extra_keys)
    return copies


def open_second_env(settings: EnvSettings, first: BatchedEnv) -> BatchedEnv:
    """Copies of its own for scoring, or `first` again where none are needed or none can be built.

    Sharing is sound, since no episode is under way between collects.
    """
    if first.family is not None or first.num_envs == 1 or not _is_factory(_look_up(settings.env)):
        return first
    return open_env(settings, first.keys)


def _look_up(source: Any) -> Any:
    """Turn a name into a task, a factory or an instance."""
    if source is None:
        raise SettingsError("No environment was given. `saferl list` shows the built-in tasks.")
    if type(source) in (TaskEnv, TaskVectorEnv):
        return source.task
    if not isinstance(source, str):
        return source
    if (task := source.removeprefix("saferl/")) in TASKS:
        return TASKS[task]
    module, _, name = source.rpartition(":")
    if module and name.replace(".", "_").isidentifier():
        return _look_up(import_named(source))
    if module:  # Gymnasium's own module:Env-v0, which imports the module for its registrations
        import_named(f"{module}:__name__")
    if name not in gymnasium.registry:
        hint = suggest(name, [*TASKS, *gymnasium.registry])
        raise SettingsError(f"Unknown environment {source!r}.{hint} `saferl list` shows the built-in tasks.")
    return partial(gymnasium.make, name, disable_env_checker=True)


def _is_factory(source: Any) -> bool:
    return isinstance(source, type) or (callable(source) and not hasattr(source, "step"))


def _display_name(source: Any) -> str:
    if isinstance(source, str):
        return source
    source = getattr(source, "unwrapped", source) if not isinstance(source, type) else source
    return getattr(source, "__name__", type(source).__name__).replace("<lambda>", "the environment")


def _build_copies(name: str, build: Callable[[], Any], count: int | None) -> list[Any]:
    try:
        envs = [build()]
    except (TypeError, gymnasium.error.Error) as error:
        raise EnvError(f"Cannot build {name}: {error}") from error
    try:
        envs += [build() for _ in range((count or _USER_COPIES) - 1)]
        if len(set(map(id, envs))) < len(envs):
            raise EnvError("its factory returns the same object each time")
    except Exception as error:
        if count:
            raise EnvError(f"Cannot build {count} copies of {name} ({error}). Set num_envs=1.") from error
        warnings.warn(f"Using one copy of {name}, as no more could be built: {error}", stacklevel=2)
        return envs[:1]
    return envs


def _copy_instance(name: str, env: Any, count: int) -> list[Any]:
    try:
        return [env, *(deepcopy(env) for _ in range(count - 1))]
    except Exception as error:
        raise EnvError(
            f"Cannot copy {name} ({error}). Pass a function that builds it, or num_envs=1."
        ) from error
