# @package _global_
# Flow matching on vectors of any range. Without data.path, they come from eight Gaussians.
defaults:
  - override /task: diffuse
  - override /model: mlp
  - override /data: points
  - override /noise: flow
  - override /schedule: cosine
  - override /optimizer: adam

epochs: 200
batch_size: 256
schedule:
  base_lr: 0.005
  warmup: 5%
optimizer:
  clip_norm: 1.0
sample:
  steps: 50
checkpoint:
  every: 100
eval:
  every: 100
