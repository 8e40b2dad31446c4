experiment: fetch_push
task: reinforce
seed: 0
epochs: 1
batch_size: 8
run_dir: /elsewhere/sweep/0
device: auto
threads: 1
precision: fp32
deterministic: false
profile: false
checkpoint:
  every: 1
eval:
  every: 1
  episodes: 1
schedule:
  name: fixed
  base_lr: 0.001
  warmup: 0
  horizon: 12
optimizer:
  name: adam
  weight_decay: 0.0
  clip_norm: null
  b1: 0.9
  b2: 0.999
  eps: 1.0e-08
stop_at: 0.9
agent:
  name: sac_auto
  hidden:
  - 8
  normalize: true
  layer_norm: true
  gamma: 0.95
  tau: 0.05
  policy_delay: 2
  target_clip:
  - -20.0
  - 0.0
  value_floor: true
  action_l2: 0.05
  action_noise: 0.2
  random_actions: 0.2
  random_hold: 3.0
  imitate_for: 22000
  actor_lr: null
  critic_lr: null
  critic_loss: null
  actor_loss: null
  alpha: 0.2
  alpha_lr: null
  target_entropy: null
env:
  id: FetchPush-v4
  kwargs: {}
  max_episode_steps: 5
replay:
  capacity: 100
  her: future
  k: null
  info_bytes: null
  moved_weight: 10.0
  prioritized: true
  alpha: null
  beta: null
  epsilon: null
rl:
  cycles_per_epoch: 2
  steps_per_cycle: 10
  updates_per_cycle: 2
  random_steps: 10
  patience: 20
  envs: 1
  overlap: true
