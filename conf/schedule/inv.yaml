defaults:
  - _shared
  - _self_

name: inv
gamma: null  # null: 10 / horizon
power: 0.75
