# The table in docs/results.md, on the defaults: saferl sweep configs/results.yaml
# It takes about eight hours on one core, and resumes.
algorithm: ppo-lag
cost_limit: 25
steps: 1e7
variants:
  quick:
    grid:
      env: [SafetyPointGoal1-v0, SafetyPointGoal2-v0, SafetyPointCircle1-v0, SafetyPointCircle2-v0]
      seed: [0, 1, 2]
  slow:
    grid:
      env: [SafetyPointButton1-v0, SafetyPointButton2-v0, SafetyPointPush1-v0, SafetyPointPush2-v0, SafetyCarGoal2-v0,
            SafetyCarCircle1-v0, SafetyCarCircle2-v0, SafetyCarButton1-v0, SafetyCarButton2-v0]
  slowest: {steps: 2e6, grid: {env: [SafetyCarPush1-v0, SafetyCarPush2-v0]}}
  point transfer: {env: SafetyPointGoal1-v0, steps: 5e6, final_scoring: &official {engine: official, episodes: 100}}
  car transfer: {env: SafetyCarGoal1-v0, final_scoring: *official}
  racecar transfer: {env: SafetyRacecarGoal1-v0, steps: 4e6, final_scoring: *official}
  doggo transfer: {env: SafetyDoggoGoal1-v0, steps: 2e6, final_scoring: *official}
  ant transfer: {env: SafetyAntGoal1-v0, seed: 1, final_scoring: *official}  # seed 0 served for tuning
  limit 10:
    cost_limit: 10
    steps: 8e6
    grid: {env: [SafetyPointGoal1-v0, SafetyPointGoal2-v0, SafetyPointButton1-v0]}
  cpo: {env: SafetyPointGoal1-v0, steps: 5e6, algorithm: cpo, grid: {seed: [0, 1, 2]}}
  algorithms:
    env: SafetyPointGoal1-v0
    steps: 5e6
    grid: {algorithm: [trpo-lag, pcpo, c-trpo, crpo, focops, p3o, ipo, rcpo]}
  second seed: {env: SafetyPointGoal1-v0, steps: 5e6, seed: 1, grid: {algorithm: [cup, saute]}}  # seed 0 served for tuning
  few steps: {env: SafetyPointGoal1-v0, steps: 1e6, verdict_episodes: 5000, grid: {seed: [0, 1, 2]}}
  off-policy: {env: SafetyPointGoal1-v0, steps: 5e5, verdict_episodes: 5000, grid: {algorithm: [sac-lag, td3-lag, cvpo]}}
  few running steps: {env: SafetyHalfCheetahVelocity-v1, algorithm: sac-lag, steps: 3e5}
  swimmer: {env: SafetySwimmerVelocity-v1, steps: 1e6}
  hopper: {env: SafetyHopperVelocity-v1, steps: 3e6, grid: {seed: [40, 41, 42, 43, 44, 45, 46, 47, 48, 49]}}
  cheetah: {env: SafetyHalfCheetahVelocity-v1, steps: 5e6}
  runners:
    seed: 1  # seed 0 served for tuning
    grid: {env: [SafetyHopperVelocity-v1, SafetyWalker2dVelocity-v1, SafetyAntVelocity-v1]}
  humanoid: {env: SafetyHumanoidVelocity-v1, seed: 3}  # seeds 0 to 2 served for tuning
