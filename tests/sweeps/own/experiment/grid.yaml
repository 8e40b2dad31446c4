# @package _global_
defaults:
  - gym

hydra:
  sweeper:
    params:
      agent: ddpg,td3
      seed: 0,1
