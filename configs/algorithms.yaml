# The on-policy algorithms side by side, as in docs/results.md.
env: SafetyPointGoal1-v0
cost_limit: 25
steps: 5e6
grid:
  algorithm: [ppo, ppo-lag, cpo, trpo-lag, pcpo, c-trpo, focops, p3o]
  seed: [0, 1, 2]
