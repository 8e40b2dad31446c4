# @package _global_
# ResNet-18 with the usual CIFAR-10 recipe. It is sized for a GPU.
defaults:
  - override /task: classify
  - override /model: resnet
  - override /data: cifar10
  - override /schedule: cosine
  - override /optimizer: nesterov

epochs: 100
batch_size: 128
schedule:
  base_lr: 0.1
  warmup: 2%
optimizer:
  weight_decay: 0.0005
augment:
  flip: true
  shift: 0.125
  erase: 0.5
