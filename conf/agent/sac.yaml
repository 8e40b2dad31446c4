defaults:
  - _shared
  - _self_

name: sac
alpha: 0.2
action_noise: 0.0
