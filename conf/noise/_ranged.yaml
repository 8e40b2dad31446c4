defaults:
  - _shared
  - _self_

beta_start: null  # the first step's variance; null: 0.0001
beta_end: null    # the last step's; null: 0.02
