defaults:
  - _shared
  - _self_

name: sac_auto
alpha: 0.2            # the entropy's first weight
alpha_lr: null        # that weight's learning rate; null: schedule.base_lr
target_entropy: null  # the entropy that it aims at; null: -1 for each action, and -0.5 for xqc
action_noise: 0.0
