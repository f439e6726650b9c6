"""How a policy acts on plain arrays: the sampler that a collector calls, and the compiled step behind it."""

import math
from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from saferl.envs.batched import BatchedEnv
from saferl.envs.spaces import choice_counts
from saferl.errors import SettingsError
from saferl.functional.random import normal_rows
from saferl.networks import compiled_step
from saferl.networks.backend import net_of
from saferl.networks.compiled import kernel
from saferl.networks.compiled_step import EncoderArrays, HeadArrays, MemoryArrays, PolicyArrays, act
from saferl.networks.encoder import FEATURE_LIMIT, Encoder
from saferl.networks.heads import CategoricalHead, GaussianHead, Head, JointHead, SquashedHead, ValueHead
from saferl.networks.memory import GatedMemory, Memory
from saferl.networks.network import Network

# From observations, steps taken, noise seeds, masks and the environments' ids to raw actions and the environment's.
Sampler = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None, np.ndarray], tuple[np.ndarray, np.ndarray]]
Acted = tuple[np.ndarray, np.ndarray, np.ndarray]  # raw actions, the environment's, and the next state

_NOTHING, _NO_STEPS = np.zeros(0, np.float32), np.zeros(0, np.int64)
_NO_ROWS, _NO_MASKS = np.zeros((0, 0), np.float32), np.zeros((0, 0), bool)


class Acting(Protocol):
    """What a sampler needs of a policy."""

    head: Head
    state_size: int
    needs_masks: bool
    shows_time: bool

    def act(self, obs: np.ndarray, masks: np.ndarray | None, state: np.ndarray, noise: np.ndarray | None) -> Acted: ...


class EpisodeSampler:
    """A `Sampler` whose noise depends only on an episode's seed and step. It keeps each environment's state."""

    def __init__(self, policy: Acting, deterministic: bool) -> None:
        self._act, self._noise_size, self.deterministic = policy.act, policy.head.noise_size, deterministic
        self._needs_masks, self._shows_time = policy.needs_masks, policy.shows_time
        self._states = np.zeros((0, policy.state_size), np.float32)

    def __call__(
        self, obs: np.ndarray, steps: np.ndarray, seeds: np.ndarray, masks: np.ndarray | None, ids: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if self._needs_masks and masks is None:
            raise SettingsError("The policy was trained with action masks, and this environment gives none.")
        noise = None if self.deterministic else normal_rows(seeds, steps, self._noise_size)
        if not self._states.shape[1]:
            return self._act(obs, masks, np.empty((len(obs), 0), np.float32), noise)[:2]
        if ids.max() >= len(self._states):
            self._states = np.pad(self._states, ((0, ids.max() + 1 - len(self._states)), (0, 0)))
        state = self._states[ids] * (steps > 0)[:, None]
        if self._shows_time:  # an action may be held for several steps
            state[:, -1] = steps
        raw, actions, self._states[ids] = self._act(obs, masks, state, noise)
        return raw, actions


class CompiledStep:
    """One step of a policy's parts by the kernel `act`, which serves them if `arrays()` is not None."""

    def __init__(self, encoder: Encoder, head: Head, network: Network) -> None:
        self.encoder, self.head, self.network = encoder, head, network
        self.parts = (encoder, head, network, *network._modules.values())
        self.columns = sum(math.prod(leaf.space.shape) for leaf in encoder.leaves)
        self._choices, self._is_discrete = sum(head.counts), len(head.counts) == head.noise_size
        self._is_built_in = (
            type(encoder) is Encoder
            and not encoder.image_shapes
            and (network.memory is None or type(network.memory) is GatedMemory)
            and type(head) in (GaussianHead, JointHead, CategoricalHead, SquashedHead, ValueHead)
        )
        owners = [encoder, head, *network.modules()]
        self._stores = [store for owner in owners for store in (owner._parameters, owner._buffers) if store]
        self._key: list[object] = []
        self._arrays: PolicyArrays | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_key": [], "_arrays": None}

    def _whereabouts(self) -> list[object]:
        addresses = [each.data_ptr() for store in self._stores for each in store.values() if each is not None]
        return [addresses, vars(self.head).get("temperature")]

    def arrays(self) -> PolicyArrays | None:
        """Views of the parts' own memory, which are made again if that has moved."""
        if self._is_built_in and self._whereabouts() != self._key:
            encoder, memory, net = self.encoder, self.network.memory, net_of(self.network.core)
            self._arrays = None
            if net is not None and encoder.origin is None:
                parts = _encoder_arrays(encoder), _memory_arrays(memory), _head_arrays(self.head), net
                self._arrays = (tuple(parts[0]), tuple(parts[1]), tuple(parts[2]), tuple(parts[3]), False)
            self._key = self._whereabouts()
        return self._arrays

    def act(
        self,
        arrays: PolicyArrays,
        obs: np.ndarray,
        masks: np.ndarray | None,
        state: np.ndarray,
        noise: np.ndarray | None,
    ) -> Acted:
        count, shows_time = len(obs), self.encoder.horizon is not None
        if obs.dtype.names:
            obs = np.hstack([leaf.column(obs).reshape(count, -1) for leaf in self.encoder.leaves], dtype=float)
        # The kernel checks no index.
        if obs.size != count * self.columns or (masks is not None and masks.shape != (count, self._choices)):
            raise SettingsError(f"The policy reads {self.columns} numbers and acts in {self.head.space}, unlike these.")
        steps = state[:, -1].astype(np.int64) if shows_time else _NO_STEPS
        memory = (
            np.array(state[:, : state.shape[1] - shows_time], np.float32, order="C") if state.shape[1] else _NO_ROWS
        )
        raw, actions = act(
            arrays,
            obs.astype(float, "C").reshape(count, self.columns),
            steps,
            _NO_ROWS if noise is None else noise,
            _NO_MASKS if masks is None else masks.astype(bool, "C"),
            memory,
        )
        if shows_time:
            memory = np.column_stack([memory, (steps + 1).astype(np.float32)])
        return (
            raw.astype(np.int64) if self._is_discrete else raw,
            self.head.pack(actions),
            memory if state.shape[1] else state,
        )


def _memory_arrays(memory: Memory | None) -> MemoryArrays:
    if not isinstance(memory, GatedMemory):
        return MemoryArrays(_NOTHING, 0, 0)
    return MemoryArrays(memory.weights.vector.numpy(), len(memory.weights.parameters[0]) // memory.size, memory.size)


def _encoder_arrays(encoder: Encoder) -> EncoderArrays:
    numbers: list[tuple[int, float]] = []
    others: list[tuple[int, float]] = []
    first = 0
    for _, space in encoder.leaves:
        columns = range(first, first := first + math.prod(space.shape))
        if isinstance(space, Discrete | MultiDiscrete):
            parts = zip(columns, np.ravel(space.start).tolist(), choice_counts(space), strict=True)
            others += [(column, option) for column, start, count in parts for option in range(start, start + count)]
        else:
            (numbers if isinstance(space, Box) else others).extend((column, math.nan) for column in columns)
    powers = np.array([1] * len(numbers) + [encoder.power] * len(encoder.raised), np.int64)
    numbers += [numbers[index] for index in encoder.raised.tolist()]
    sources, options = np.array(numbers + others, float).reshape(-1, 2).T
    shift, gain = encoder.shift.numpy(), encoder.gain.numpy()
    scaled = len(shift) * (encoder.moments is not None)
    return EncoderArrays(
        sources.astype(np.int64), options.copy(), powers, shift[:scaled], gain[:scaled], FEATURE_LIMIT,
        encoder.horizon or 0,
    )  # fmt: skip


def _head_arrays(head: Head) -> HeadArrays:
    kind, learned, setting = compiled_step.STOCHASTIC, _NOTHING, 0.0
    if isinstance(head, ValueHead):
        kind, learned, setting = compiled_step.VALUES, head.preference.numpy(), float(head.temperature)
    elif isinstance(head, SquashedHead):
        kind = compiled_step.DETERMINISTIC if head.initial_log_std is None else compiled_step.SQUASHED
        setting = head.initial_log_std or 0.0
    elif isinstance(head, GaussianHead):
        learned = head.log_std.detach().numpy()
    counts, box = np.array(head.counts, np.int64), np.ascontiguousarray(head.box.numpy(), float)
    return HeadArrays(kind, counts, head.start.numpy(), box, learned, setting, bool(getattr(head, "dueling", False)))


@kernel
def sample_rows(
    policy: PolicyArrays, obs: np.ndarray, steps: np.ndarray, seeds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`act` for a policy without masks or memory, with the noise of its sampler."""
    head = HeadArrays(*policy[2])
    noise = normal_rows(seeds, steps, 0 if policy[4] else len(head.counts) + head.box.shape[1])
    return act(policy, obs, steps, noise, np.empty((0, 0), np.bool_), np.empty((0, 0), np.float32))


class CompiledSampler(EpisodeSampler):
    """The sampler of a policy that `step` serves, which an environment's own kernel can run too."""

    def __init__(self, policy: Acting, deterministic: bool, step: CompiledStep) -> None:
        super().__init__(policy, deterministic)
        self.step = step

    def hold_still(self) -> None:
        """Promise that the policy does not change while this sampler lasts, which saves checking at every step."""
        if arrays := self.step.arrays():
            self._act = partial(self.step.act, arrays)

    @property
    def in_kernel(self) -> PolicyArrays | None:
        """The policy for `sample_rows`, if it has no memory, and reads one Box and acts in another."""
        step, arrays = self.step, self.step.arrays()
        path, seen = step.encoder.leaves[0]
        is_plain = isinstance(seen, Box) and isinstance(step.head.space, Box) and not (path or step.network.memory)
        return (*arrays[:4], self.deterministic) if arrays and is_plain else None

    def check_fit(self, env: BatchedEnv) -> None:
        """The kernels check no index."""
        own, shapes = (
            (self.step.columns, self.step.head.noise_size),
            (env.observation_space.shape, env.action_space.shape),
        )
        if any(shape is not None and math.prod(shape) != size for shape, size in zip(shapes, own, strict=True)):
            raise SettingsError(f"The policy reads {own[0]} numbers and gives {own[1]}, which does not fit {env.name}.")
