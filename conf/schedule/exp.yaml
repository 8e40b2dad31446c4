defaults:
  - _shared
  - _self_

name: exp
gamma: null  # the factor of each update; null: a tenth of base_lr is left at the horizon
