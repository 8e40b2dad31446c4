defaults:
  - _shared
  - _self_

name: sigmoid
gamma: null  # null: -10 / horizon; the rate rises for a gamma above 0
stepsize: 50%
