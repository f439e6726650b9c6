"""Bringing what earlier releases stored up to today's format. Files are changed only in memory.

Stored weights stay as they are, and a run goes on with the method that it began with.
"""

from typing import Any

import numpy as np

# Format 2's new settings, at the values that do what format 1 did; by a setting of the same group, which shows that
# the run's algorithm has them.
_AS_IN_FORMAT_1: dict[str, dict[str, object]] = {
    "normalize_obs": {"normalize_all": False},
    "gae_lambda": {"episodic_critics": False},
    "multiplier_rate": {"multiplier_warmup": 0.0, "noise_damping": 0.0, "pid_kp_growth": 0.0},
    "max_states": {"lr_visits": None},
    "shortlist": {"action_repeat": 1},
}
# Likewise, those that a run of format 2 may lack.
_AS_WITHOUT: dict[str, dict[str, object]] = {
    "normalize_obs": {"lidar_power": None, "mirror": False},
    "gae_lambda": {"center_signals": False},
    "target_kl": {"entropy_decay": False, "final_std": None, "desired_kl": None},
}


def migrate_config(config: dict[str, Any], version: int) -> dict[str, Any]:
    if version == 1:
        config.pop("least_spread", None)
    for recorded, values in (*(_AS_IN_FORMAT_1.items() if version == 1 else ()), *_AS_WITHOUT.items()):
        config.update(values | config if recorded in config else {})
    return config


def migrate_policy(description: dict[str, Any], version: int) -> dict[str, Any]:
    if "network" in description:
        migrate_config(description["network"]["settings"], version)
    return description


def migrate_checkpoint(state: dict[str, Any], version: int) -> dict[str, Any]:
    if version == 1:
        state["steering"] = {}
        state["delivery"] |= {"judge": {"extremes": {}}, "untrained": {}}
        _learner_from_1(state["learner"])
    return state


def _learner_from_1(learner: dict[str, Any]) -> None:
    for old, new in (("descent", "optimizer"), ("critic_descent", "critic_optimizer")):
        if old in learner:
            learner[new] = learner.pop(old)
    if "squares" in learner:
        learner["scales"] = {"steps": learner.pop("steps"), "squares": learner.pop("squares")}
        unknown = np.full_like(learner["scales"]["squares"], np.inf)
        learner["scales"] |= {"least": -unknown, "greatest": unknown}
    if info := learner.get("replay", {}).get("rows", {}).get("info"):
        info["step_next"] = info["step"] + info["span"]
    for name in ("_is_sarsa", "_target_noise", "use_second_core"):
        learner.pop(name, None)
    if "temperature" in learner.get("objective", ()):
        learner["objective"]["kl_weight"] = learner["objective"].pop("temperature")
