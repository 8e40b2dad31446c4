defaults:
  - _shared
  - _self_

name: sac_auto
alpha: 0.2            # its first value
alpha_lr: null
target_entropy: null  # null: -1 for each action
action_noise: 0.0
