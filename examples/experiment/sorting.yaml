# @package _global_
task:
  _target_: sorting.TASK

epochs: 5
batch_size: 64
schedule:
  base_lr: 0.005
