# @package _global_
# FetchReach with hindsight, in under a minute. It is what `holdover train` runs by default.
defaults:
  - override /task: reinforce
  - override /agent: td3

epochs: 8
batch_size: 128
env:
  id: FetchReach-v4
agent:
  hidden: [64, 64]
  gamma: 0.9
  tau: 0.05
  action_noise: 0.2
  random_actions: 0.3
replay:
  capacity: 100_000
  her: future
rl:
  cycles_per_epoch: 10
  steps_per_cycle: 50
  updates_per_cycle: 50
  random_steps: 500
eval:
  episodes: 20
