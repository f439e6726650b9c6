"""A robot of your own, from an MJCF file, on a task of the suite. From the repository's folder:

saferl train ppo-lag examples.own_robot:ROVER_GOAL --cost-limit 25
"""

from dataclasses import replace
from pathlib import Path

from saferl.envs.navigation import TASKS, Robot

ROVER = Robot(
    name="Rover",
    mjcf=Path(__file__).with_name("rover.xml"),
    steering=((1, 1), (-1, 1)),  # both wheels drive it ahead; the right one, against the left, turns it left
    mirror={"left": "right"},
)
ROVER_GOAL = replace(TASKS["SafetyPointGoal1-v0"], name="RoverGoal", robot=ROVER)
