"""A policy as one safetensors file, with its description as JSON in the header."""

import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch

from saferl.envs.batched import BatchedEnv
from saferl.training.evaluation import check_fit
from saferl.envs.spaces import describe_space, rebuild_space
from saferl.errors import SaferlError, SettingsError, StorageError
from saferl.networks import Policy
from saferl.settings import NetworkSettings
from saferl.settings.code import resolve_code
from saferl.training.files import check_format, write_atomically
from saferl.training.folder import RunFolder
from saferl.version import FORMAT_VERSION


def save(policy: Policy, path: str | Path) -> None:
    """Write `policy` to one file, which `saferl.load` reads."""
    description = {
        "format_version": FORMAT_VERSION,
        "observation_space": describe_space(policy.observation_space),
        "action_space": describe_space(policy.action_space),
        "settings": policy.settings.model_dump(mode="json", include=set(NetworkSettings.model_fields)),
        "horizon": policy.encoder.horizon,
        "trained_under": policy.trained_under,
    }
    weights = {
        name: tensor.detach().cpu().contiguous().clone() for name, tensor in policy.state_dict().items()
    }
    write_atomically(Path(path), safetensors.torch.save(weights, {"saferl": json.dumps(description)}))


def load(path: str | Path, *, last: bool = False, network: Any = None) -> Policy:
    """Load the policy that a run delivered, or its `last` one, or a policy file.

    No code is run from the file, so a policy with a custom network needs that `network` passed again.
    """
    path = Path(path)
    if path.is_dir():
        path = RunFolder(path).last_policy if last else RunFolder(path).policy
    if not path.is_file():
        raise StorageError(f"There is no policy at {path}. A run writes it when it finishes.")
    build_network = resolve_code(network)
    try:
        with safetensors.safe_open(path, "pt") as file:
            description = json.loads((file.metadata() or {}).get("saferl", "{}"))
            check_format(description.get("format_version"), path)
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - not a dict
        recorded = description["settings"]["network"]
        if recorded is not None and network is None:
            raise StorageError(
                f"{path} was trained with the network {recorded!r}, and loading imports nothing by itself. "
                "If you trust that code, pass it as network=... (--import on the command line)."
            )
        policy = Policy(
            rebuild_space(description["observation_space"]),
            rebuild_space(description["action_space"]),
            NetworkSettings(**description["settings"] | {"network": build_network if recorded else None}),
            description["horizon"],
        )
        policy.load_state_dict(weights)
        policy.trained_under = {name: description["trained_under"][name] for name in policy.trained_under}
    except SaferlError:
        raise
    except (
        safetensors.SafetensorError,
        ValueError,
        KeyError,
        TypeError,
        RuntimeError,
        AttributeError,
    ) as error:
        raise StorageError(f"{path} is not a whole saferl policy: {error}") from error
    return policy


def warm_start(policy: Policy, start: Policy, env: BatchedEnv) -> None:
    """Give `policy` the weights and the normaliser of `start`, so that it acts the same."""
    check_fit(start, env)
    for name in ("hidden_sizes", "activation", "normalize_obs", "finite_horizon"):
        if (had := getattr(start.settings, name)) != getattr(policy.settings, name):
            raise SettingsError(f"warm_start has {name}={had}. Leave {name} out, and it is taken from there.")
    try:
        policy.load_state_dict(start.state_dict())
    except RuntimeError as error:
        raise SettingsError(f"The weights of warm_start do not fit this run's network: {error}") from None
