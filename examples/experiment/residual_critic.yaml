# @package _global_
defaults:
  - fetch_reach
  - _self_

agent:
  critic:
    _target_: residual_critic.ResidualCritic
    width: 64
