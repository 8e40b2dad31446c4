defaults:
  - _shared
  - _self_

name: multistep
gamma: 0.1
stepvalues: [50%, 75%]
