# @package _global_
defaults:
  - cartpole
  - _self_

epochs: 14
batch_size: 64
schedule:
  base_lr: 0.002
env:
  wrappers:
    - _target_: hidden_velocities.keep
      entries: [0, 2]
agent:
  gamma: 0.99
  random_actions: 0.05
  memory: gru
  memory_size: 32
replay:
  capacity: 50_000
  window: 8
rl:
  steps_per_cycle: 750
