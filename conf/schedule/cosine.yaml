defaults:
  - _shared
  - _self_

name: cosine
max_iter: 100%
min_lr: 0.0
