defaults:
  - _shared
  - _self_

name: sgd
momentum: 0.0  # the decay of the velocity
