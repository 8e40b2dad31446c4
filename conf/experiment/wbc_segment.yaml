# @package _global_
# Outlines the cells in stained smears, by data.path. It fixes neither a size nor the classes.
defaults:
  - override /task: segment
  - override /model: bn_unet
  - override /data: masks
  - override /schedule: cosine
  - override /optimizer: adamw

epochs: 50
batch_size: 4
schedule:
  base_lr: 0.006
  warmup: 5%
augment:
  flip: true
  turn: true
  shift: 0.1
  zoom: 0.1
  jitter: 0.15
  hue: 0.03
checkpoint:
  every: 5
eval:
  every: 5
