defaults:
  - _shared
  - _self_

name: inv
gamma: null  # in base_lr * (1 + gamma * t) ** -power; null: 10 / horizon
power: 0.75  # the exponent of the decay
