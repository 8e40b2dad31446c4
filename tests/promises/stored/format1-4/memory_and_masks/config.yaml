experiment: cartpole
task: reinforce
seed: 0
epochs: 1
batch_size: 8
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
  name: cosine
  base_lr: 0.001
  warmup: 0
  horizon: 18
  max_iter: 18
  min_lr: 0.0
optimizer:
  name: adam
  weight_decay: 0.0
  clip_norm: null
  b1: 0.9
  b2: 0.999
  eps: 1.0e-08
stop_at: null
stop_confidence: 0.9
ema: null
agent:
  name: dqn
  hidden:
  - 2
  activation: null
  layer_norm: true
  normalize: true
  encoder: null
  memory: gru
  memory_size: 2
  dueling: true
  double: true
  gamma: 0.99
  tau: 0.01
  target_clip: null
  random_actions: 0.05
  random_hold: 1.0
  value_floor: false
env:
  id: Taxi-v4
  kwargs: {}
  max_episode_steps: 5
  wrappers: []
  stateful: null
  log: []
  success: last
  lean_step: true
replay:
  capacity: 40
  her: none
  k: null
  info_bytes: null
  moved_weight: null
  prioritized: false
  alpha: null
  beta: null
  epsilon: null
  n_step: 2
  past_goals: null
  preload: null
  preload_episodes: null
  preload_differs: null
  window: 3
  random_shift: null
  sampler: null
  buffer: null
rl:
  cycles_per_epoch: 2
  steps_per_cycle: 10
  updates_per_cycle: 3
  random_steps: 10
  random_decay: 10000
  patience: null
  envs: 1
  overlap: false
  collector: null
