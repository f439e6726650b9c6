"""The policy: from observations, through a network and a head, to actions."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from numpy.typing import ArrayLike
from torch import Tensor, nn

from saferl.envs.mirror import Mirror, Reflection
from saferl.envs.spaces import Packer, as_mask, leaves_a_choice
from saferl.envs.stages import Stages
from saferl.errors import SettingsError
from saferl.networks.backend import net_of
from saferl.networks.compiled_step import PolicyArrays
from saferl.networks.distributions import Categorical, Distribution, Squashed
from saferl.networks.encoder import Encoder, Inputs
from saferl.networks.heads import CategoricalHead, GaussianHead, make_head
from saferl.networks.mlp import MLP
from saferl.networks.network import Network
from saferl.networks.sampling import Acted, CompiledSampler, CompiledStep, EpisodeSampler, Sampler
from saferl.networks.staged import predict_through_stages
from saferl.networks.symmetry import tie
from saferl.settings import NetworkSettings

Stepped = tuple[Distribution | Squashed, Tensor]  # the distribution of raw actions, and the next state


def find_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise SettingsError("device is cuda, but torch finds no CUDA device. Use cpu or auto.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


class BasePolicy(nn.Module, ABC):
    """What a network's policy and a table's share: checking input, and drawing actions."""

    head: Any
    state_size = 0  # of its network. A budget that it watches adds to the state of `predict`.
    shows_time = False  # whether the last number of that state is the steps taken
    stages = Stages()
    deterministic = False  # whether it takes the most likely action unless told otherwise

    def __init__(self, observation_space: Space, action_space: Space, head: Mapping[str, object]) -> None:
        super().__init__()
        self.observation_space, self.action_space, self.head_options = observation_space, action_space, dict(head)
        self.packer = Packer(observation_space)
        self.trained_under: dict[str, Any] = {}
        self.needs_masks = False  # set by a run whose environment has masks
        self._rng = np.random.default_rng()

    @abstractmethod
    def advance(self, obs: np.ndarray, masks: np.ndarray | None, state: np.ndarray) -> Stepped:
        """One step of n episodes, from packed observations: the distribution of raw actions, and the next state."""

    @property
    @abstractmethod
    def backend(self) -> str:
        """What computes it, as a run records it."""

    def ignore_constant_inputs(self) -> None:
        """Have no opinion, in place of a random one, on what has never varied, in case it does elsewhere."""

    def seed(self, seed: int) -> None:
        """Seed the noise of `predict`."""
        self._rng = np.random.default_rng(seed)

    def draw_noise(self, count: int) -> np.ndarray:
        return self._rng.standard_normal((count, self.head.noise_size), np.float32)

    def predict(
        self,
        observation: object,
        state: np.ndarray | None = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool | None = None,
        action_masks: ArrayLike | None = None,
        noise: ArrayLike | None = None,
        cost: object = None,
    ) -> tuple[Any, np.ndarray | None]:
        """Return the action, and the state to pass to the next call.

        Args:
            observation: one, or a batch as a vector environment gives it. The action has the same form, and is nested
                like a Dict or Tuple space.
            state: what the last call returned; None at the start, and for a policy that carries none.
            episode_start: for each observation, whether it starts an episode, so that its state is cleared.
            deterministic: take the most likely action in place of a sample. By default, as the policy was judged.
            action_masks: which discrete actions are allowed.
            noise: standard normal, with `head.noise_size` numbers for each observation. It is drawn if not given.
            cost: the last step's cost, or its `info`; None at the start. A policy that watches its budget reads it.
        """
        if self.stages:
            plain = partial(self._predict, deterministic=deterministic, noise=noise)
            return predict_through_stages(self, plain, observation, state, episode_start, action_masks, cost)
        return self._predict(observation, state, episode_start, deterministic, action_masks, noise)

    def _predict(
        self,
        observation: object,
        state: np.ndarray | None,
        episode_start: ArrayLike | None,
        deterministic: bool | None,
        action_masks: ArrayLike | None,
        noise: ArrayLike | None,
    ) -> tuple[np.ndarray, np.ndarray | None]:
        obs, masks, is_single = self.read(observation, action_masks)
        count, noise_size = len(obs), self.head.noise_size
        try:
            shape = (count, self.state_size)
            memory = np.zeros(shape, np.float32) if state is None else np.reshape(state, shape)
            if episode_start is not None:
                memory = np.where(np.broadcast_to(np.reshape(episode_start, (-1, 1)), (count, 1)), 0, memory)
            draws = (
                self.draw_noise(count)
                if noise is None
                else np.array(noise, np.float32, order="C").reshape(count, noise_size)
            )
        except ValueError:
            raise SettingsError(
                f"state, episode_start or noise does not fit {count} observation(s), each of which has a state of "
                f"{self.state_size} numbers and noise of {noise_size}."
            ) from None
        takes_mode = self.deterministic if deterministic is None else deterministic
        _, actions, memory = self.act(obs, masks, memory, None if takes_mode else draws)
        if actions.dtype.names:
            actions = self.head.packer.unstack(actions) if is_single else self.head.packer.unpack(actions)
        return actions[0] if is_single else actions, memory if self.state_size else None

    @torch.no_grad()
    def probabilities(self, observation: object, action_masks: ArrayLike | None = None) -> np.ndarray:
        """The probability of each discrete action, for a policy that carries no state."""
        if not isinstance(self.head, CategoricalHead) or self.state_size:
            raise SettingsError("Only a policy with discrete actions, and no memory or time left, gives probabilities.")
        obs, masks, is_single = self.read(observation, action_masks)
        distribution = self.advance(obs, masks, np.zeros((len(obs), 0)))[0]
        assert isinstance(distribution, Categorical)
        probabilities = np.hstack([part.double().softmax(-1).numpy(force=True) for part in distribution.parts])
        return probabilities[0] if is_single else probabilities

    def sampler(self, deterministic: bool | None = None) -> Sampler:
        """How the collector acts: with noise that depends only on an episode's seed and step."""
        takes_mode = self.deterministic if deterministic is None else deterministic
        return EpisodeSampler(self, takes_mode)

    def read(
        self, observation: object, action_masks: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray | None, bool]:
        """Check a user's input. Return it packed and with a leading axis, and whether that had to be added."""
        try:
            obs, is_single = self.packer.as_batch(observation)
        except ValueError as error:
            raise SettingsError(f"Expected one observation or a batch of them, but {error}.") from None
        if action_masks is None and self.needs_masks:
            action_masks = observation.get("action_mask") if isinstance(observation, Mapping) else None
            if action_masks is None:
                raise SettingsError("The policy was trained with action masks, so pass action_masks.")
        if action_masks is None:
            return obs, None, is_single
        if not self.head.counts:
            raise SettingsError(f"action_masks are for discrete actions, not {self.action_space}.")
        try:
            masks = as_mask(self.action_space, action_masks, () if is_single else (len(obs),)).reshape(len(obs), -1)
        except ValueError as error:
            raise SettingsError(f"action_masks {error}.") from None
        if not leaves_a_choice(self.action_space, masks).all():
            raise SettingsError("action_masks allows no action.")
        return obs, masks, is_single

    @torch.no_grad()
    def act(self, obs: np.ndarray, masks: np.ndarray | None, state: np.ndarray, noise: np.ndarray | None) -> Acted:
        """One step from packed observations. Without `noise`, the actions are the most likely ones."""
        distribution, next_state = self.advance(obs, masks, state)
        raw = (
            distribution.mode() if noise is None else distribution.sample(torch.from_numpy(noise).to(next_state.device))
        )
        return (
            raw.numpy(force=True),
            self.head.pack(self.head.numbers(raw).numpy(force=True)),
            next_state.numpy(force=True),
        )


class Policy(BasePolicy):
    """`horizon` is the environment's time limit, which only `finite_horizon` needs.

    `head` is how the network's outputs become actions: by default a Gaussian or a categorical distribution.
    """

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        settings: NetworkSettings | None = None,
        horizon: int | None = None,
        head: Mapping[str, object] | None = None,
    ) -> None:
        super().__init__(observation_space, action_space, head or {})
        # Only the networks' own: a run's settings hold its environment too, which must not be copied with a policy.
        own = {name: value for name, value in settings or () if name in NetworkSettings.model_fields}
        self.settings = settings = NetworkSettings(**own)
        if settings.finite_horizon and horizon is None:
            raise SettingsError("finite_horizon needs a time limit: set max_episode_steps.")
        horizon = horizon if settings.finite_horizon else None
        self.encoder = Encoder(
            observation_space, settings.normalize_obs, horizon, bool(settings.recurrent), settings.normalize_all,
            settings.lidar_power,
        )  # fmt: skip
        self.head = make_head(action_space, settings.initial_std, self.head_options)
        self.network = Network(self.encoder, self.head.inputs, settings, output_gain=0.01)
        # The state is the memory's, then the steps taken.
        self._memory_size = self.network.memory.state_size if self.network.memory else 0
        self.state_size, self.shows_time = self._memory_size + settings.finite_horizon, settings.finite_horizon
        self.device = find_device(settings.device)
        self.to(self.device)
        self._step = CompiledStep(self.encoder, self.head, self.network)

    def make_symmetric(self, mirror: Mirror) -> None:
        """Act in the `mirror` as outside it. Call this before building a learner, whose critics then follow suit."""
        self.encoder.use_mirror(mirror)
        assert self.encoder.mirror is not None
        outputs, sizes = mirror.actions, mirror.actions.unsigned()
        if isinstance(self.head, GaussianHead):
            tie(self.head, {"log_std": sizes})
        elif self.head.inputs > self.head.noise_size:  # the standard deviations follow the means
            outputs = Reflection.joined(outputs, sizes)
        self.network.make_symmetric(self.encoder.mirror, outputs)

    def ignore_constant_inputs(self) -> None:
        moments = self.encoder.moments
        if isinstance(self.network.core, MLP) and moments is not None and moments.variance.any():
            self.network.core.layers[0][0].data[:, (moments.variance == 0).nonzero()[:, 0]] = 0

    def forward(self, inputs: Inputs) -> Any:
        """The distribution of raw actions. With a memory, `inputs` must be whole episodes, laid end to end."""
        return self.head(self.network(inputs), inputs.masks)

    def advance(self, obs: np.ndarray, masks: np.ndarray | None, state: np.ndarray) -> Stepped:
        tensor = self.encoder.tensor
        return self.advance_tensors(self.encoder.columns(obs), None if masks is None else tensor(masks), tensor(state))

    def advance_tensors(self, columns: Sequence[Tensor], masks: Tensor | None, state: Tensor) -> Stepped:
        steps = None if self.encoder.horizon is None else state[:, -1]
        outputs, memory = self.network.step(self.encoder.encode(columns, steps, masks), state[:, : self._memory_size])
        return self.head(outputs, masks), memory if steps is None else torch.cat([memory, steps[:, None] + 1], dim=1)

    @property
    def backend(self) -> str:
        """What computes its network: "compiled" kernels, "torch", or "compiled+torch" for a part each."""
        if net_of(self.network.core) is None:
            return "torch"
        return "compiled+torch" if self.network.images or self.network.memory else "compiled"

    def sampler(self, deterministic: bool | None = None) -> Sampler:
        if self._compiled_arrays() is None:
            return super().sampler(deterministic)
        takes_mode = self.deterministic if deterministic is None else deterministic
        return CompiledSampler(self, takes_mode, self._step)

    def _compiled_arrays(self) -> PolicyArrays | None:
        # A subclass, or a part that was replaced, may act in a way of its own.
        step = self._step
        if (*self._modules.values(), *step.network._modules.values()) != step.parts:
            self._step = CompiledStep(self.encoder, self.head, self.network)
        return self._step.arrays() if type(self) is Policy else None

    def act(self, obs: np.ndarray, masks: np.ndarray | None, state: np.ndarray, noise: np.ndarray | None) -> Acted:
        arrays = self._compiled_arrays()
        return self._step.act(arrays, obs, masks, state, noise) if arrays else super().act(obs, masks, state, noise)
