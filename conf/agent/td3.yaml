defaults:
  - _shared
  - _self_

name: td3
policy_delay: 2
target_noise: 0.2       # the deviation of the noise on the target actor's action
target_noise_clip: 0.5  # the largest size of that noise
