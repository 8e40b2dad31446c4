# @package _global_
# Gymnasium's Pendulum, a small task with a dense reward.
defaults:
  - override /task: reinforce
  - override /agent: sac_auto

epochs: 10
batch_size: 128
env:
  id: Pendulum-v1
agent:
  hidden: [64, 64]
  gamma: 0.98
  tau: 0.02
replay:
  capacity: 100_000
rl:
  cycles_per_epoch: 10
