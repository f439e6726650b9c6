# Two constraints, each on one part of the task's cost.
algorithm: ppo-lag
env: SafetyPointGoal2-v0
cost_limit:
  cost_hazards: 10
  cost_vases_contact: 5
steps: 5e6
