"""DQN beside Stable-Baselines3's, at the same settings on one thread: python -m benchmarks.dqn_speed

Each time is that of 10,000 updates with the one environment step that goes with each. The two take three turns.
"""

import subprocess
from statistics import median

import saferl
from saferl.envs.official.install import python_310_with

PEER = "stable-baselines3==2.9.2"
_PEER_SCRIPT = """
import time, torch, stable_baselines3
torch.set_num_threads(1)
model = stable_baselines3.DQN(
    "MlpPolicy", "CartPole-v1", learning_rate=1e-3, buffer_size=20_000, learning_starts=1000, batch_size=64,
    train_freq=1, target_update_interval=250, exploration_fraction=0.3, policy_kwargs={"net_arch": [64, 64]},
    device="cpu", seed=0,
)
started = time.perf_counter()
model.learn(11_000)
print((time.perf_counter() - started) / model._n_updates)
"""


def ours(updates: int) -> float:
    trainer = saferl.Trainer(
        "dqn", "CartPole-v1", updates=updates, lr=1e-3, buffer_size=20_000, learning_starts=1000, batch_size=64,
        updates_per_step=1, target_period=250, hidden_sizes=(64, 64), n_step=1, double=False, num_envs=1, quiet=True,
    )  # fmt: skip
    with trainer:
        list(trainer)
        return trainer.budget.seconds / updates


def theirs() -> float:
    return float(subprocess.run([python_310_with(PEER), "-c", _PEER_SCRIPT], capture_output=True, check=True).stdout)


if __name__ == "__main__":
    ours(10)  # loads the compiled kernels
    peer, own = map(median, zip(*((theirs(), ours(10_000)) for _ in range(3)), strict=True))
    print(f"saferl: {own * 1e3:.2f} ms; {PEER}: {peer * 1e3:.2f} ms; {own / peer:.2f} ×")
