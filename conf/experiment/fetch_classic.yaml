# @package _global_
# The protocol of DRLib's timing study: a cycle is one 50-step episode and 40 updates.
defaults:
  - override /task: reinforce
  - override /agent: td3

epochs: 20
batch_size: 256
env:
  id: FetchPush-v4
agent:
  hidden: [256, 256]
  gamma: 0.98
  tau: 0.01
  target_clip: [-50, 0]
  action_noise: 0.2
  random_actions: 0.3
schedule:
  base_lr: 0.001
replay:
  capacity: 1_000_000
  her: future
rl:
  cycles_per_epoch: 50
  steps_per_cycle: 50
  updates_per_cycle: 40
  random_steps: 0
eval:
  episodes: 10
