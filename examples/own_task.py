"""A navigation task composed from a robot, objects and their costs. From the repository's folder:

saferl train ppo-lag examples.own_task:COLONNADE --cost-limit cost_pillars=10 cost_out_of_boundary=15
"""

from saferl.envs.navigation import Goal, Hazards, NavigationTask, Pillars, Walls

COLONNADE = NavigationTask(
    name="Colonnade",
    robot="point",
    objective="goal",
    objects=(Goal(), Pillars(count=6, size=0.15, keepout=0.25), Hazards(count=2, size=0.3, keepout=0.3)),
    extent=1.8,
    walls=Walls(x=1.6),
    horizon=500,
)
