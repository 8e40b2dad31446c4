# @package _global_
defaults:
  - fetch_reach
  - _self_

replay:
  her:
    _target_: goal_sampler.near_future
    within: 10
