# @package _global_
defaults:
  - cartpole
  - _self_

batch_size: 32
env:
  wrappers:
    - _target_: hidden_velocities.keep
      entries: [0, 2]
agent:
  memory: gru
