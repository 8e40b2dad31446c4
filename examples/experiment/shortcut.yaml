# @package _global_
defaults:
  - diffusion_points
  - override /model: shortcut
  - _self_

epochs: 100
loss:
  _target_: shortcut.loss
sample:
  sampler:
    _target_: shortcut.sampler
  steps: 4
