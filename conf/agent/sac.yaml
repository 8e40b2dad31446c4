defaults:
  - _shared
  - _self_

name: sac
alpha: 0.2  # the weight of the entropy
action_noise: 0.0
