# @package _global_
# The white blood cells of Zheng et al. 2018, by data.path and data.labels. Cells have no up.
defaults:
  - override /task: classify
  - override /model: convnet
  - override /data: table
  - override /schedule: cosine
  - override /optimizer: adamw

epochs: 60
batch_size: 32
data:
  size: 48
schedule:
  base_lr: 0.001
  warmup: 5%
loss:
  label_smoothing: 0.1
augment:
  flip: true
  turn: true
  shift: 0.06
  jitter: 0.1
