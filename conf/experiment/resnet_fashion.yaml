# @package _global_
# A narrow ResNet-18, sized for two CPU cores.
defaults:
  - override /task: classify
  - override /model: _narrow_resnet
  - override /data: fashion_mnist
  - override /schedule: cosine
  - override /optimizer: nesterov

epochs: 12
data:
  val_fraction: 0.05
schedule:
  base_lr: 0.06
  warmup: 5%
optimizer:
  weight_decay: 0.0005
loss:
  label_smoothing: 0.1
augment:
  flip: true
  shift: 0.04
