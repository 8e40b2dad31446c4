# @package _global_
defaults:
  - _images
  - _self_

task: classify

loss:
  label_smoothing: 0.0
  class_weights: null  # balanced, one for each class as [1,5], or by name as {cat:5}
