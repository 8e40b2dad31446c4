defaults:
  - _shared
  - _self_

name: nesterov
momentum: 0.9
