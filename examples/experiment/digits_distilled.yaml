# @package _global_
defaults:
  - digits
  - override /model: gru
  - _self_

loss:
  _target_: distillation.Distillation
  teacher: ???
