defaults:
  - _shared
  - _self_

name: cosine
max_iter: 100%  # the length of the decay
min_lr: 0.0     # the rate at its end
