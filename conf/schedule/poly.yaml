defaults:
  - _shared
  - _self_

name: poly
power: 1.0
max_iter: 100%
