# @package _global_
# Your own images, by data.path. Assumes nothing about them, so it flips and turns none.
defaults:
  - override /task: classify
  - override /model: resnet
  - override /data: folder
  - override /schedule: cosine
  - override /optimizer: adamw

epochs: 30
batch_size: 32
schedule:
  base_lr: 0.001
  warmup: 5%
