defaults:
  - _shared
  - _self_

name: plateau
gamma: 0.1   # the factor of each drop
patience: 3  # the rate drops after this many epochs without a new lowest val_loss
min_lr: 0.0  # the rate below which it never drops
