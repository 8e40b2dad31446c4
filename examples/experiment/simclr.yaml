# @package _global_
defaults:
  - override /task: _images
  - override /model: convnet
  - override /data: digits
  - override /schedule: cosine

task:
  _target_: simclr.TASK

epochs: 10
augment:
  resized_crop: 0.6
  rotate: 15.0
  jitter: 0.4
