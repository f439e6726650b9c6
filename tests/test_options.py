"""Every setting of an algorithm has an effect."""

import pytest

from saferl.algorithms import ALGORITHMS
from saferl.settings import RunSettings
from tests.helpers import quick, same_weights
from tests.user_envs import Uneven

CHANGES = {
    "hidden_sizes": (8, 8), "activation": "tanh", "recurrent": "gru", "normalize_obs": False, "initial_std": 0.2,
    "finite_horizon": True, "gamma": 0.5, "cost_gamma": 0.5, "lr_decay": False, "optimizer": "rmsprop",
    "max_grad_norm": 1e-4, "value_loss": "huber", "gae_lambda": 0.3, "passes": 1, "batch_size": 32, "critic_lr": 0.05,
    "value_clip": 0.001, "entropy_bonus": 0.5, "lr": 0.01, "target_kl": 1e-9, "clip_range": 0.001, "rule": "gradient",
    "multiplier_rate": 1, "multiplier_init": 3, "multiplier_max": 1e-3, "pid_kp": 3, "pid_kd": 9, "temperature": 0.3,
    "state_kl": 1e-6, "penalty": 0.01, "max_kl": 0.3, "cg_iterations": 1, "cg_damping": 3,
    "fisher_steps": 20, "measure_share": 0.7, "buffer_size": 50, "learning_starts": 300, "updates_per_step": 0.2,
    "n_step": 2, "tau": 0.5, "target_period": 7, "prioritized": True, "epsilon": 0.5, "epsilon_final": 0.6,
    "epsilon_fraction": 0.9, "double": False, "dueling": True, "alpha": 2, "target_entropy": 0.69,
    "action_noise": 0.7, "policy_delay": 3, "target_noise": 0.7,
    "update_every": 5, "normalize_rewards": False, "initial_alpha": 3, "relative_excess": False,
    "lr_visits": 1, "unsafe_reward": 3, "largest_weight": 0.01, "tolerance": 100, "optimizer_kwargs": {"eps": 0.1},
    "action_samples": 3, "weights_kl": 1.0, "mean_kl": 1e-9, "std_kl": 1e-12, "correct_threshold": False,
    "final_std": 0.1, "desired_kl": 1e-9, "saturation_penalty": ({"lr": 0.1}, 0),
    "episodic_critics": False, "multiplier_warmup": 1.0, "noise_damping": 50, "pid_kp_growth": 9,
    "entropy_decay": ({"entropy_bonus": 0.5}, True), "entropy_floor": ({"env": "OracleRoad-v0"}, 1.0),
    "clip_targets": ({"lr": 0.1, "tau": 1, "gamma": 0.5}, False),
    # These matter only beside another setting.
    "drift_rate": ({"cost_limit": 2.5, "steps": 4000}, 1),
    "memory_size": ({"recurrent": "gru"}, 3), "priority_alpha": ({"prioritized": True}, 2),
    "priority_beta": ({"prioritized": True}, 1), "backtrack_ratio": ({"max_kl": 30}, 0.3),
    "max_backtracks": ({"max_kl": 30}, 0), "barrier_weight": ({"cost_limit": 10}, 100),
    "sharpness": ({"cost_limit": 10}, 2),
    "hysteresis": ({"cost_limit": 3, "steps": 3000}, 0.9),
}  # fmt: skip
TESTED_ELSEWHERE = {
    "network", "device", "warm_start", "rule_kwargs", "updates", "max_states", "preset", "image_encoder",
    "normalize_all", "mirror", "lidar_power", "center_signals",
}  # fmt: skip


@pytest.mark.parametrize(
    "algorithm",
    [
        name if name in ("ppo-lag", "sarsa-lag") else pytest.param(name, marks=pytest.mark.slow)
        for name in ALGORITHMS
        if ALGORITHMS[name].constrained
    ],
)
def test_every_option_changes_the_run(algorithm):
    names = (
        ALGORITHMS[algorithm].settings_class.model_fields.keys() - RunSettings.model_fields.keys() - TESTED_ELSEWHERE
    )
    is_discrete, baselines, unchanged = "epsilon" in names, {}, []
    env = {"env": "OracleRoad-v0"} if is_discrete else {"env": Uneven, "max_episode_steps": 7}

    def run(**settings):
        return quick(algorithm, **env | {"cost_limit": 0.5, "steps": 1100, "deliver": "last"} | settings).last_policy

    names -= {"initial_std"} if is_discrete or "action_noise" in names else set()  # these policies have none
    names -= {"recurrent", "memory_size"} if "n_step" in names else set()  # refused
    names -= {"cost_gamma", "entropy_floor"} if "unsafe_reward" in names else set()  # like ppo, it learns no cost
    for name in sorted(names):
        beside, value = (
            CHANGES[name] if isinstance(CHANGES[name], tuple) and name != "hidden_sizes" else ({}, CHANGES[name])
        )
        if name == "pid_kd":
            beside = {"cost_limit": 1.0, "steps_per_collect": 50, "multiplier_rate": 0, "pid_kp": 0}
        if name == "value_loss":
            beside, value = {"value_loss": "mse"}, "huber"
        if str(beside) not in baselines:
            baselines[str(beside)] = run(**beside)
        if same_weights(baselines[str(beside)], run(**beside | {name: value})):
            unchanged.append(name)
    assert not unchanged
