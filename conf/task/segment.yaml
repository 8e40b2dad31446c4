# @package _global_
defaults:
  - _images
  - _self_

task: segment

loss:  # the sum of two; add _target_: module.function for your own
  cross_entropy: 1.0   # the weight of the cross-entropy
  dice: 1.0            # the weight of the soft Dice loss
  class_weights: null  # in the cross-entropy: balanced, one for each class as [1,5], or {cell:5}
