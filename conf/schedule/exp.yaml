defaults:
  - _shared
  - _self_

name: exp
gamma: null  # null: a tenth of base_lr is left at the horizon
