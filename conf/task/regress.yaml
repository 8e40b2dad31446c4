# @package _global_
defaults:
  - _images
  - _self_

task: regress

loss:  # add _target_: module.function for your own
  error: null  # squared, absolute or huber, in standard deviations of each target; null: squared
