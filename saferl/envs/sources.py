"""From whatever a user calls an environment to a batched one."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from saferl.envs.adapters.agents import AgentPool
from saferl.envs.adapters.attributes import lost_in_copy
from saferl.envs.adapters.base import LocalPool, Pool
from saferl.envs.adapters.copies import Copies
from saferl.envs.adapters.hosted import host, title_of
from saferl.envs.adapters.layers import Borrowed, WithCostFunction
from saferl.envs.adapters.probe import probe
from saferl.envs.adapters.processes import ProcessPool, factory_recipe
from saferl.envs.adapters.vector import vector_pool
from saferl.envs.batched import BatchedEnv
from saferl.envs.catalog import TASKS, Task, default_keys, find_task, open_native
from saferl.envs.gym import TaskEnv, TaskVectorEnv
from saferl.envs.official.engine import OfficialEnv
from saferl.envs.oracle import OracleProblem
from saferl.envs.spaces import choice_counts
from saferl.errors import EnvError, SaferlError, SettingsError, suggest
from saferl.settings import EnvSettings
from saferl.settings.code import import_named, resolve_code

_NATIVE_COPIES, _USER_COPIES = 256, 8


def make_batched(env: object, **settings: Any) -> BatchedEnv:
    """Put an environment behind the batched interface, for a `Collector` or as the `env` of `saferl.train`.

    Args:
        env: Anything that `saferl.train` takes as its environment.
        settings: Its environment settings, such as `num_envs` or `cost_fn`. Each step reads the costs that
            `cost_limit` and `at_least` name; without those, the cost if the environment has one.
    """
    return open_env(EnvSettings(env=env, **settings))


def open_env(
    settings: EnvSettings, keys: Sequence[str] | None = None, extra_keys: Sequence[str] = (), is_probed: bool = True
) -> BatchedEnv:
    """Read `keys` in place of the usual costs, and beside them `extra_keys`, which may be missing on some steps.

    Unless it `is_probed`, a user's environment is not checked for independent episodes, and gives no verdict.
    """
    keys = keys if keys is not None else settings.limited_keys or None
    source, engine = _without_plain_wrappers(settings.env), settings.engine
    if type(source) in (TaskEnv, TaskVectorEnv):
        source, engine = source.task, source.engine if engine == "native" else engine
    if isinstance(source, BatchedEnv):
        return _borrow(source, settings, (*(source.keys if keys is None else keys), *extra_keys))
    if engine == "official":
        if not isinstance(source, str):
            raise SettingsError(f"The official engine runs Safety-Gymnasium's tasks by id, not {_name_of(source)}.")
        if settings.mask_fn:
            raise SettingsError(f"mask_fn is for discrete actions, which {source} does not have.")
        return OfficialEnv(source.removeprefix("saferl/"), settings, keys, extra_keys)
    found = _look_up(source, settings.max_episode_steps)
    if isinstance(found, Task):
        return _open_task(found, settings, keys, extra_keys)
    is_id = isinstance(source, str) and isinstance(found, partial)
    given_name = source if is_id or (isinstance(source, str) and isinstance(found, type)) else None
    return _open_copies(given_name, found, settings, keys, extra_keys, is_probed)


def _borrow(env: BatchedEnv, settings: EnvSettings, keys: Sequence[str]) -> BatchedEnv:
    given = [name for name in ("env_kwargs", "cost_fn", "mask_fn", "workers") if getattr(settings, name)]
    if given := given + ["num_envs"] * (settings.num_envs not in (None, env.num_envs)):
        raise SettingsError(f"{env.name} is already batched, so give {' and '.join(given)} to make_batched instead.")
    return Borrowed(env, keys)


def _open_task(task: Task, settings: EnvSettings, keys: Sequence[str] | None, extra_keys: Sequence[str]) -> BatchedEnv:
    task = find_task(task, settings.env_kwargs)
    if not isinstance(task, OracleProblem) and (settings.max_episode_steps or 0) > task.horizon:
        task = replace(task, horizon=settings.max_episode_steps or task.horizon)
    keys, copies = default_keys(task) if keys is None else keys, settings.num_envs or _NATIVE_COPIES
    if settings.mask_fn:  # it is given a Gymnasium environment
        env = _open_copies(task.name, partial(TaskEnv, task), settings, keys, extra_keys)
        native = open_native(task, 1, None)
        env.engine, env.family = native.engine, native.family
        return env
    if settings.cost_fn:
        native = open_native(task, copies, None, settings.threads)
        return WithCostFunction(native, resolve_code(settings.cost_fn), settings.max_episode_steps, keys, extra_keys)
    if settings.workers:
        raise SettingsError(f"{task.name} is stepped as one batch, without workers. Use threads instead.")
    return open_native(task, copies, (*keys, *extra_keys), settings.threads)


def _open_copies(
    name: str | None, source: object, settings: EnvSettings, keys: Sequence[str] | None, extra_keys: Sequence[str],
    is_probed: bool = True,
) -> BatchedEnv:  # fmt: skip
    """Without a `name`, it gets that of the environment that is built."""

    def checked(pool: Pool, are_asked_for: bool, are_deep_copies: bool = False) -> Copies:
        with ExitStack() as on_failure:
            on_failure.callback(pool.close)
            env = Copies(name or pool.title, pool, settings, keys, extra_keys)
            if settings.mask_fn and not choice_counts(env.action_space):
                raise SettingsError(f"mask_fn is for discrete actions, and {env.name} acts in {env.action_space}.")
            pool.safety_filter = resolve_code(getattr(settings, "safety_filter", None))
            if is_probed:
                probe(env, settings.max_episode_steps, are_asked_for, are_deep_copies)
            on_failure.pop_all()
        return env

    label, count, is_factory = name or _name_of(source), settings.num_envs, _is_factory(source)
    if settings.env_kwargs and not is_factory:
        raise SettingsError(f"env_kwargs cannot reach {label}, which is already built. Pass its class instead.")
    build = partial(source, **settings.env_kwargs) if callable(source) and is_factory else partial(deepcopy, source)
    if is_factory and settings.workers:
        return checked(_in_workers(label, build, settings), bool(count))
    first = _build(label, build) if is_factory else source
    if is_factory and not settings.mask_fn and (task := _same_task(label, first, build)):
        return open_env(settings.model_copy(update={"env": task, "env_kwargs": {}}), keys, extra_keys)
    if pool := vector_pool(first, owned=is_factory):
        if settings.workers or settings.mask_fn or count not in (None, pool.size):
            raise SettingsError(f"{label} has its own {pool.size} copies, so leave out num_envs, workers and mask_fn.")
        return checked(pool, are_asked_for=True)
    if is_factory:
        envs = _with_more_copies(label, first, build, count or _USER_COPIES, required=bool(count))
        return checked(_in_this_process(label, envs, True, settings), bool(count))

    if settings.workers and not count:
        warnings.warn(f"{label} is one instance, which workers cannot speed up. Set num_envs too.", stacklevel=2)
    envs = _with_more_copies(label, first, build, min(count or 1, 2) if settings.workers else count or 1, required=True)
    if len(envs) > 1 and (lost := lost_in_copy(first, envs[1])):
        warnings.warn(f"Using one copy of {label}: a deep copy of it loses {lost}. Pass a function.", stacklevel=2)
        envs = [first]
    env = checked(_in_this_process(label, envs, False, settings), True, are_deep_copies=True)
    if settings.workers and env.num_envs > env.agents:  # the copy in this process has matched the original
        return checked(_in_workers(label, build, settings), True, are_deep_copies=True)
    return env


def _same_task(name: str, first: object, build: Callable[[], object]) -> TaskEnv | TaskVectorEnv | None:
    """`first`, closed, if its factory does nothing but make a built-in task, which is best stepped as a batch."""
    own = _without_plain_wrappers(first)
    if type(own) not in (TaskEnv, TaskVectorEnv):
        return None
    with closing(_without_plain_wrappers(_build(name, build))) as other:
        if type(other) is not type(own) or (other.task, other.engine) != (own.task, own.engine):
            return None
    own.close()
    return own


def _in_workers(name: str, build: Callable[[], object], settings: EnvSettings) -> Pool:
    recipe = factory_recipe(name, partial(host, build, resolve_code(settings.mask_fn)))
    return ProcessPool(name, recipe, settings.num_envs or _USER_COPIES, settings.workers or 1, settings.worker_timeout)


def _in_this_process(name: str, envs: Sequence[object], owned: bool, settings: EnvSettings) -> Pool:
    if not hasattr(envs[0], "possible_agents"):
        return LocalPool(envs, owned, resolve_code(settings.mask_fn))
    if settings.mask_fn:
        raise SettingsError(f"{name} has several agents: give each its mask in its info, not by mask_fn.")
    return AgentPool(envs, owned)


def _build(name: str, build: Callable[[], object]) -> object:
    try:
        return build()
    except SaferlError:
        raise
    except Exception as error:
        raise EnvError(f"Cannot build {name}: {type(error).__name__}: {error}") from error


def _with_more_copies(name: str, first: object, build: Callable[[], object], count: int, required: bool) -> list:
    envs = [first]
    try:
        while len(envs) < count:
            if (env := build()) is first:
                raise EnvError("its factory returns the same object each time")
            envs.append(env)
    except Exception as error:
        if required:
            raise EnvError(f"Cannot make {count} copies of {name} ({error}). Set num_envs=1.") from error
        warnings.warn(f"Using {len(envs)} of {name}, as no more could be built: {error}", stacklevel=2)
    return envs


def _without_plain_wrappers(env: Any) -> Any:
    """A built-in task as `gymnasium.make` wraps it is still that task, and is best stepped as a batch."""
    inner = env
    while type(inner) in (OrderEnforcing, PassiveEnvChecker, TimeLimit):
        if type(inner) is TimeLimit and inner._max_episode_steps != getattr(inner.unwrapped, "_max_episode_steps", 0):
            return env
        inner = inner.env
    return inner if type(inner) is TaskEnv else env


def _look_up(source: object, max_episode_steps: int | None) -> object:
    """Turn a name into a task, a factory or an instance."""
    if source is None:
        raise SettingsError("No environment was given. `saferl list` shows the built-in tasks.")
    if not isinstance(source, str):
        return source
    if (task := source.removeprefix("saferl/")) in TASKS:
        return TASKS[task]
    module, _, name = source.rpartition(":")
    if module and name.replace(".", "_").isidentifier():
        return _look_up(import_named(source), max_episode_steps)
    if module:  # Gymnasium's own module:Env-v0, which imports the module for its registrations
        import_named(f"{module}:__name__")
    if name not in gymnasium.registry:
        hint = suggest(name, [*TASKS, *gymnasium.registry])
        official = " Other Safety-Gymnasium tasks need --engine official." if name.startswith("Safety") else ""
        raise SettingsError(f"Unknown environment {source!r}.{hint} `saferl list` shows the built-in tasks.{official}")
    return partial(gymnasium.make, gymnasium.spec(name), max_episode_steps=max_episode_steps, disable_env_checker=True)


def _is_factory(source: object) -> bool:
    return isinstance(source, type) or (callable(source) and not hasattr(source, "step"))


def _name_of(source: object) -> str:
    """For messages, before anything is built."""
    source = source.func if isinstance(source, partial) else source
    if isinstance(source, Task):
        return source.name
    return (
        getattr(source, "__name__", "<lambda>").replace("<lambda>", "the environment")
        if _is_factory(source)
        else title_of(source)
    )
