# @package _global_
# Deeplearning4j's LeNetMNISTReLu example: one epoch over all 60,000 images.
defaults:
  - override /task: classify
  - override /model: lenet
  - override /data: mnist
  - override /schedule: _lenet
  - override /optimizer: nesterov

epochs: 1
batch_size: 54
data:
  normalize: false
  val_fraction: 0.0
schedule:
  base_lr: 0.06
optimizer:
  weight_decay: 0.0005
  clip_norm: 2.0  # not in the original, whose first rate makes an occasional seed diverge
