# @package _global_
# FetchPickAndPlace to 90%. It learns to push first, and finds the grasp from there.
defaults:
  - override /task: reinforce
  - override /agent: ddpg

stop_at: 0.9
ema: 0.9996
epochs: 120
precision: auto
threads: 1  # the other core is the simulator's, and networks this small gain nothing from two
batch_size: 128
env:
  id: FetchPickAndPlace-v4
agent:
  hidden: [128, 128, 128]
  layer_norm: true
  gamma: 0.95
  tau: 0.05
  policy_delay: 2
  target_clip: [-20, 0]
  action_l2: 0.05
  action_noise: 0.2
  random_actions: 0.2
  # Together these two save a quarter of the steps. Which of them helps is not known.
  random_hold: 3
  value_floor: true
  imitate_for: 22_000
replay:
  capacity: 600_000
  her: future
  moved_weight: 10
rl:
  cycles_per_epoch: 25
  steps_per_cycle: 200
  updates_per_cycle: 200
  random_steps: 7000
  patience: 20
  overlap: true
eval:
  episodes: 10
