defaults:
  - _shared
  - _self_

name: td3
policy_delay: 2
target_noise: 0.2
target_noise_clip: 0.5
