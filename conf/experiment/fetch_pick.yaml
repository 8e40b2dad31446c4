# @package _global_
# FetchPickAndPlace to 90%. It learns to push first, and finds the grasp from there. The value floor
# and held actions do nothing for FetchPush, but together they save this task a quarter of its
# steps.
defaults:
  - fetch_push
  - _self_

epochs: 120
env:
  id: FetchPickAndPlace-v4
agent:
  value_floor: true
  random_hold: 3
replay:
  capacity: 600_000
