defaults:
  - _shared
  - _self_

beta_start: null  # null: 0.0001
beta_end: null    # null: 0.02
