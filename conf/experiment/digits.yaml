# @package _global_
# scikit-learn's 8x8 digits: a classifier in seconds, with no download.
defaults:
  - override /task: classify
  - override /model: convnet
  - override /data: digits
  - override /schedule: cosine
  - override /optimizer: adam

epochs: 10
schedule:
  base_lr: 0.003
