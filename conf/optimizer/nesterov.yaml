defaults:
  - _shared
  - _self_

name: nesterov
momentum: 0.9  # the decay of the velocity
