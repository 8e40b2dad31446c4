experiment: ppo
task: reinforce
seed: 0
epochs: 1
batch_size: 256
run_dir: null
device: auto
threads: null
precision: fp32
matmul_precision: default
deterministic: true
profile: false
init_from: null
init_checkpoint: last
best_by: null
early_stop: null
metrics: {}
callbacks: []
checkpoint:
  every: 1
  keep: 2
eval:
  every: 1
  episodes: 1
schedule:
  name: poly
  base_lr: 0.003
  warmup: 0
  horizon: 12
  power: 1.0
  max_iter: 12
optimizer:
  name: adam
  weight_decay: 0.0
  clip_norm: 0.5
  b1: 0.9
  b2: 0.999
  eps: 1.0e-05
stop_at: null
stop_confidence: 0.9
ema: null
agent:
  name: ppo
  hidden:
  - 4
  activation: null
  normalize: true
  encoder: null
  memory: null
  memory_size: null
  rollout_steps: 4
  passes: 1
  minibatches: 2
  gamma: 0.99
  gae_lambda: 0.95
  clip: 0.2
  value_weight: 0.5
  entropy_weight: 0.0
  initial_std: 1.0
  scale_rewards: true
env:
  id: phys2d/CartPole-v1
  kwargs: {}
  max_episode_steps: 5
  wrappers: []
  stateful: null
  log: []
  success: last
  lean_step: true
replay:
  capacity: null
  her: none
  k: null
  info_bytes: null
  moved_weight: null
  prioritized: false
  alpha: null
  beta: null
  epsilon: null
  n_step: 1
  past_goals: null
  preload: null
  preload_episodes: null
  preload_differs: null
  window: null
  random_shift: null
  sampler: null
  buffer: null
rl:
  cycles_per_epoch: 2
  steps_per_cycle: 8
  updates_per_cycle: 200
  random_steps: 1000
  random_decay: 0
  patience: null
  envs: 2
  overlap: false
  collector: null
