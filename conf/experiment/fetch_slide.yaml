# @package _global_
# FetchSlide, which takes far longer than the other two.
defaults:
  - fetch_push
  - _self_

epochs: 100
env:
  id: FetchSlide-v4
agent:
  gamma: 0.98
  target_clip: [-50, 0]
  value_floor: false  # it assumes that one can stay at a goal, and a puck slides on
  action_noise: 0.1
replay:
  capacity: 1_000_000
rl:
  cycles_per_epoch: 100
  updates_per_cycle: 100
eval:
  episodes: 20
