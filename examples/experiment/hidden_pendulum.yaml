# @package _global_
defaults:
  - pendulum
  - _self_

epochs: 6
batch_size: 32
env:
  wrappers:
    - _target_: hidden_velocities.keep
      entries: [0, 1]
agent:
  memory: gru
