# @package _global_
defaults:
  - _images
  - _self_

task: yolo

loss:  # of the [yolo] layers; all but the weights are named as in AlexeyAB's Darknet
  iou_loss: ciou          # the box term: mse as in YOLOv3, iou, giou, diou or ciou
  iou_thresh: 0.25        # a true box goes to its best anchor, and to any whose shape fits better than this
  ignore_thresh: 0.7      # an unassigned prediction with a higher IoU with a true box costs nothing
  rescore: true           # the objectness target is the IoU, not 1
  box_weight: 2.0         # the weight of the box term
  objectness_weight: 1.0  # the weight of the objectness term
  class_weight: 0.5       # the weight of the class term
