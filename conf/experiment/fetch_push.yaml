# @package _global_
# A starting point for FetchPush. It is not tuned, and its success has not been measured.
defaults:
  - override /task: reinforce
  - override /agent: ddpg

stop_at: 0.9
epochs: 80
batch_size: 256
env:
  id: FetchPush-v4
agent:
  hidden: [128, 128, 128]
  layer_norm: true
  relative_goal: true
  gamma: 0.95
  tau: 0.05
  policy_delay: 2
  target_clip: [-20, 0]
  action_l2: 0.05
  action_noise: 0.2
  random_actions: 0.3
  random_hold: 4
replay:
  her: future
  moved_weight: 50
rl:
  cycles_per_epoch: 50
  steps_per_cycle: 100
  updates_per_cycle: 50
  random_steps: 5000
  overlap: true
eval:
  episodes: 10
