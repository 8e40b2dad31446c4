defaults:
  - _shared
  - _self_

name: adam
b1: 0.9      # the decay of the gradient's mean
b2: 0.999    # the decay of its mean square
eps: 1.0e-8  # added to the root of that square
