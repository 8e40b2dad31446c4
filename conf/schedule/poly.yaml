defaults:
  - _shared
  - _self_

name: poly
power: 1.0      # the exponent of the decay
max_iter: 100%  # the length of the decay
