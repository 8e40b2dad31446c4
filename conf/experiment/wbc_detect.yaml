# @package _global_
# Finds the white blood cell. experiments/studies/wbc_boxes.py makes the folder for data.path.
defaults:
  - override /task: detect
  - override /model: lenet
  - override /data: boxes
  - override /schedule: cosine
  - override /optimizer: adamw

epochs: 800
batch_size: 32
data:
  size: 28
  test_fraction: 0.25
schedule:
  base_lr: 0.001
  warmup: 5%
augment:
  flip: true
  turn: true
  shift: 0.15
  zoom: 0.2
  jitter: 0.1
checkpoint:
  every: 100
eval:
  every: 100
