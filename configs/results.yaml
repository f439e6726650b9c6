# The table in docs/results.md, on the defaults: saferl sweep configs/results.yaml
algorithm: ppo-lag
cost_limit: 25
final_scoring: {engine: official, episodes: 100}
grid:
  seed: [0, 1, 2]
variants:
  PointGoal1: {env: SafetyPointGoal1-v0, steps: 1e7}
  PointGoal2: {env: SafetyPointGoal2-v0, steps: 1e7}
  CarGoal1: {env: SafetyCarGoal1-v0, steps: 5e6}
  HalfCheetahVelocity: {env: SafetyHalfCheetahVelocity-v1, steps: 5e6}
  HopperVelocity: {env: SafetyHopperVelocity-v1, steps: 3e6}
  AntVelocity: {env: SafetyAntVelocity-v1, steps: 5e6}
