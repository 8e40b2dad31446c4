# @package _global_
defaults:
  - override /task: reinforce
  - override /agent: td3

epochs: 20
batch_size: 1024
agent:
  _target_: rebrac.ReBRAC
  hidden: [256, 256, 256]
  layer_norm: true
  actor_penalty: 0.01
  critic_penalty: 0.01
rl:
  steps_per_cycle: 0
