defaults:
  - _ranged
  - _self_

name: scaled_linear
