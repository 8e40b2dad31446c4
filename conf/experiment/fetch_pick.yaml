# @package _global_
# FetchPickAndPlace to 90%. It learns to push first, and finds the grasp from there.
defaults:
  - fetch_push
  - _self_

epochs: 120
env:
  id: FetchPickAndPlace-v4
replay:
  capacity: 600_000
