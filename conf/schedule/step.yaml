defaults:
  - _shared
  - _self_

name: step
gamma: 0.5
stepsize: 25%
