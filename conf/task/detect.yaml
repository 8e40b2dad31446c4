# @package _global_
defaults:
  - _images
  - _self_

task: detect

detection:  # YOLOv1's layer, under Darknet's names
  side: 3              # cells a side; each answers for one object at most
  num: 2               # boxes a cell
  softmax: true        # on the class scores
  sqrt: true           # regress the roots of w and h
  rescore: true        # the confidence target is the IoU, not 1
  object_scale: 1.0    # the weight of the confidence of a box that has an object
  noobject_scale: 0.5  # the weight of the confidence of the other boxes
  class_scale: 1.0     # the weight of the class scores
  coord_scale: 5.0     # the weight of the coordinates
