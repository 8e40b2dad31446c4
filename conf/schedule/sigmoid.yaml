defaults:
  - _shared
  - _self_

name: sigmoid
gamma: null    # the slope, of a rate that rises if it is above 0; null: -10 / horizon
stepsize: 50%  # when the rate is half of base_lr
