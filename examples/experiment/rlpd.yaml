# @package _global_
defaults:
  - override /task: reinforce
  - override /agent: sac_auto

epochs: 20
schedule:
  base_lr: 0.0003
agent:
  _target_: rlpd.RLPD
  critics: 10
  critics_in_target: 2
  layer_norm: true
  policy_delay: 20
replay:
  sampler:
    _target_: rlpd.half_recorded
rl:
  steps_per_cycle: 200
  updates_per_cycle: 4000
