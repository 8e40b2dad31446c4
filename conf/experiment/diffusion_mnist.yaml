# @package _global_
# Class-conditional flow matching on MNIST, sized for two CPU cores.
defaults:
  - override /task: diffuse
  - override /model: unet
  - override /data: mnist
  - override /noise: _shifted_flow
  - override /schedule: cosine
  - override /optimizer: adam

epochs: 2
batch_size: 32
data:
  val_fraction: 0.01
schedule:
  base_lr: 0.003
  warmup: 3%
optimizer:
  clip_norm: 1.0
diffusion:
  conditional: true
sample:
  steps: 10
eval:
  every: 2
