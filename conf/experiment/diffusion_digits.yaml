# @package _global_
# scikit-learn's 8x8 digits: a diffusion model in a minute or two, with no download.
defaults:
  - override /task: diffuse
  - override /model: _small_unet
  - override /data: digits
  - override /noise: cosine
  - override /schedule: cosine
  - override /optimizer: adam

epochs: 80
schedule:
  base_lr: 0.003
  warmup: 5%
optimizer:
  clip_norm: 1.0
diffusion:
  conditional: true
checkpoint:
  every: 20
eval:
  every: 20
