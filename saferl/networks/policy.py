"""The policy: an encoder, a network and an action head."""

from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor, nn

from saferl.errors import SettingsError
from saferl.functional.random import normal_rows
from saferl.networks.distributions import Categorical, Distribution, make_head
from saferl.networks.encoder import Encoder
from saferl.networks.fast import Sampler, compiled_sampler
from saferl.networks.mlp import make_network
from saferl.settings import NetworkSettings


class Policy(nn.Module):
    """`horizon` is the environment's time limit, which only `finite_horizon` needs."""

    def __init__(
        self,
        observation_space: gymnasium.Space,
        action_space: gymnasium.Space,
        settings: NetworkSettings | None = None,
        horizon: int | None = None,
    ) -> None:
        super().__init__()
        self.observation_space, self.action_space = observation_space, action_space
        self.settings = settings = settings or NetworkSettings()
        if settings.finite_horizon and horizon is None:
            raise SettingsError("finite_horizon needs a time limit: set max_episode_steps.")
        self.encoder = Encoder(
            observation_space, settings.normalize_obs, horizon if settings.finite_horizon else None
        )
        self.head = make_head(action_space, settings.initial_std)
        self.network = make_network(settings, self.encoder.size, self.head.inputs, output_gain=0.01)
        # Settings of its run that scoring takes over by default.
        self.trained_under: dict[str, Any] = {"cost_limit": {}, "max_episode_steps": None}
        self._rng = np.random.default_rng()

    def forward(self, features: Tensor) -> Distribution:
        return self.head(self.network(features))

    def seed(self, seed: int) -> None:
        """Seed the noise of `predict`."""
        self._rng = np.random.default_rng(seed)

    def draw_noise(self, count: int) -> np.ndarray:
        return self._rng.standard_normal((count, self.head.noise_size), np.float32)

    def predict(
        self,
        observation: Any,
        state: np.ndarray | None = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the action for one observation or a batch, and the state to pass to the next call.

        Actions are sampled unless `deterministic`; the verdict is about the sampled policy.
        """
        obs, is_single = self.as_batch(observation)
        steps = None
        if self.encoder.horizon is not None:
            steps = np.zeros(len(obs)) if state is None else np.where(np.ravel(episode_start), 0, state)
        _, actions = self._act(obs, steps, None if deterministic else self.draw_noise(len(obs)))
        return actions[0] if is_single else actions, None if steps is None else steps + 1

    @torch.no_grad()
    def probabilities(self, observation: Any) -> np.ndarray:
        """The chance of each discrete action."""
        obs, is_single = self.as_batch(observation)
        distribution = self(self.encoder(obs))
        if not isinstance(distribution, Categorical):
            raise SettingsError(
                f"Only discrete actions have probabilities, and these are {self.action_space}."
            )
        probabilities = distribution.log_probs.double().softmax(-1).numpy()
        return probabilities[0] if is_single else probabilities

    def sampler(self, deterministic: bool = False) -> Sampler:
        """How the collector acts: with noise that depends only on an episode's seed and step."""

        def sample(obs: np.ndarray, steps: np.ndarray, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return self._act(
                obs, steps, None if deterministic else normal_rows(seeds, steps, self.head.noise_size)
            )

        return compiled_sampler(self.encoder, self.network, self.head, deterministic) or sample

    def as_batch(self, observation: Any) -> tuple[np.ndarray, bool]:
        """Return the observations with a leading axis, and whether that had to be added."""
        obs, shape = np.asarray(observation), self.observation_space.shape
        if obs.dtype.kind not in "biuf" or shape not in (obs.shape, obs.shape[1:]):
            raise SettingsError(
                f"Expected one observation of shape {shape} or a batch of them; got {obs.dtype} {obs.shape}."
            )
        if not np.isfinite(obs).all():
            raise SettingsError("The observation is not finite.")
        return (obs[None], True) if obs.shape == shape else (obs, False)

    @torch.no_grad()
    def _act(self, obs: np.ndarray, steps: Any, noise: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        distribution = self(self.encoder(obs, steps))
        raw = (distribution.mode() if noise is None else distribution.sample(torch.from_numpy(noise))).numpy()
        return raw, self.head.to_env(raw)
