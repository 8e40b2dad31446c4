# @package _global_
defaults:
  - fetch_reach
  - _self_

epochs: 12
callbacks:
  - _target_: resets.reset
    every: 4
    until: 8  # The last epochs have no reset, so that the run ends with trained networks.
