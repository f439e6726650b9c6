# What safety costs: the report traces return against cost over the limits.
algorithm: ppo-lag
env: SafetyPointGoal1-v0
steps: 5e6
grid:
  cost_limit: [10, 15, 25, 40]
  seed: [0, 1, 2]
