# @package _global_
defaults:
  - override /task: reinforce
  - override /agent: flow_policy

epochs: 12
batch_size: 128
env:
  id: Pendulum-v1
replay:
  capacity: 100_000
  window: ${agent.chunk}
rl:
  cycles_per_epoch: 10
