# The main job: saferl train --config configs/point-goal1.yaml
algorithm: ppo-lag
env: SafetyPointGoal1-v0
cost_limit: 25
steps: 5e6
