"""A worker process, which holds copies of an environment and answers requests on its standard streams.

The official engine runs this file on Python 3.10 with NumPy 1, so it imports nothing from saferl, and arrays
travel as raw bytes.
"""

import io
import os
import pickle
import random
import runpy
import sys
import traceback
from typing import IO, Any

import numpy as np


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray and value.dtype.kind in "biuf":
            return np.ndarray, (value.shape, value.dtype.str, bytearray(value.tobytes()))
        if isinstance(value, np.generic) and value.dtype.kind in "biuf":
            return type(value.item()), (value.item(),)
        return NotImplemented


def send(stream: IO[bytes], message: Any) -> None:
    content = io.BytesIO()
    _Pickler(content, protocol=5).dump(message)
    stream.write(content.getvalue())
    stream.flush()


def receive(stream: IO[bytes]) -> Any:
    """The other end is this process's parent or child, never a stored file."""
    return pickle.Unpickler(stream).load()


def describe(env: Any) -> tuple[Any, Any, int | None]:
    """The observation space, the action space and the time limit, if one is known."""
    for attribute in ("observation_space", "action_space", "reset", "step"):
        if not hasattr(env, attribute):
            raise TypeError(f"not an environment: it has no {attribute}")
    layer, limits = env, []
    while hasattr(layer, "__dict__"):
        limits.append(vars(layer).get("_max_episode_steps"))
        layer = vars(layer).get("env")
    return env.observation_space, env.action_space, min(filter(None, limits), default=None)


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002 - for environments that draw from it


def reset_one(env: Any, seed: int, options: Any) -> Any:
    return env.reset(seed=seed, options=options) if options else env.reset(seed=seed)


def _answer(envs: list[Any], command: str, arguments: Any) -> Any:
    if command == "step":
        return [envs[copy].step(action) for copy, action in arguments]
    if command == "reset":
        seed_globals(arguments[0][1][0])
        return [reset_one(envs[copy], *how) for copy, how in arguments]
    if command == "build":
        (kind, source, detail), count = arguments
        if kind == "script":
            envs += [runpy.run_path(source)["build"](*detail) for _ in range(count)]
        else:
            sys.path[:] = detail
            envs += [receive(io.BytesIO(source))() for _ in range(count)]
        return describe(envs[0])
    return getattr(envs[0], command)(*arguments)


def main() -> None:
    # What an environment prints or reads must not get among the messages.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    envs: list[Any] = []
    try:
        while True:
            command, arguments = receive(requests)
            try:
                send(replies, (True, _answer(envs, command, arguments)))
            except Exception:
                send(replies, (False, traceback.format_exc()))
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):  # the parent has finished, or died
        for env in envs:
            if hasattr(env, "close"):
                env.close()


if __name__ == "__main__":
    main()
