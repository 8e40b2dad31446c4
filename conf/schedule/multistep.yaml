defaults:
  - _shared
  - _self_

name: multistep
gamma: 0.1              # the factor of each drop
stepvalues: [50%, 75%]  # when the rate changes
