defaults:
  - _ranged
  - _self_

name: linear
