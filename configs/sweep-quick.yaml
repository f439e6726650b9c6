# saferl sweep configs/sweep-quick.yaml, then saferl report runs/sweep-quick
cost_limit: 25
steps: 1e6
grid:
  algorithm: [ppo, ppo-lag, cpo]
  env: [SafetyPointGoal1-v0, SafetyPointCircle1-v0]
  seed: [0, 1, 2]
