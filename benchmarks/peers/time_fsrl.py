"""One collect and update of FSRL, on its settings for Safety-Gymnasium: ALGORITHM TASK WORKERS THREADS"""

import inspect
import json
import sys
from dataclasses import asdict

import gymnasium
import safety_gymnasium
from fsrl.agent import CPOAgent, PPOLagAgent
from fsrl.config import cpo_cfg, ppol_cfg
from fsrl.utils import DummyLogger
from tianshou.env import ShmemVectorEnv

algorithm, task, workers, threads = sys.argv[1:]
agent_class, module = {"ppo-lag": (PPOLagAgent, ppol_cfg), "cpo": (CPOAgent, cpo_cfg)}[algorithm]
config = asdict(module.MujocoBaseCfg(thread=int(threads), epoch=1, save_ckpt=False, verbose=False))
config["show_progress"] = False


def make(steps=None):
    env = safety_gymnasium.wrappers.SafetyGymnasium2Gymnasium(safety_gymnasium.make(task))
    return gymnasium.wrappers.TimeLimit(env, steps) if steps else env


def taken_by(function):
    return {name: value for name, value in config.items() if name in inspect.signature(function).parameters}


agent = agent_class(make(), DummyLogger(), **taken_by(agent_class))
# A short run first, so that compiling its numba kernels is not timed.
agent.learn(make(50), **taken_by(agent.learn) | {"step_per_epoch": 1, "episode_per_collect": 2})
envs = ShmemVectorEnv([make] * int(workers))
speed = agent.learn(envs, **taken_by(agent.learn))[2]
# Its own figure leaves out the first reset of each copy, which is start-up.
print(json.dumps([config["step_per_epoch"], config["step_per_epoch"] / speed["train_speed"]]))
envs.close()
