defaults:
  - _shared
  - _self_

name: step
gamma: 0.5     # the factor of each drop
stepsize: 25%  # the length between drops
