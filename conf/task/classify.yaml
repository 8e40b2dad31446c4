# @package _global_
defaults:
  - _images
  - _self_

task: classify

loss:  # cross-entropy; add _target_: module.function for your own
  label_smoothing: 0.0  # the probability that is spread evenly over the classes
  class_weights: null   # balanced, one for each class as [1,5], or by name as {cat:5}
