# @package _global_
# Fine-tunes init_from, a run of `holdover import-darknet`, on the boxes in data.path.
defaults:
  - override /task: yolo
  - override /model: darknet
  - override /data: boxes
  - override /schedule: cosine
  - override /optimizer: adamw

epochs: 25
batch_size: 4
schedule:
  base_lr: 0.003
  warmup: 5%
augment:
  flip: true
  shift: 0.1
  zoom: 0.15
  jitter: 0.15
checkpoint:
  every: 5
eval:
  every: 5
