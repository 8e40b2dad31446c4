# @package _global_
defaults:
  - gym
  - override /agent: td3
  - _self_

epochs: 2
batch_size: 64
env:
  id: my_envs:Line-v0
agent:
  hidden: [32, 32]
  gamma: 0.8
  tau: 0.05
  critic_loss:
    _target_: my_parts.huber
    delta: 2.0
schedule:
  base_lr: 0.003
replay:
  capacity: 2000
  her: future
rl:
  cycles_per_epoch: 10
  steps_per_cycle: 40
  updates_per_cycle: 49
  random_steps: 200
eval:
  episodes: 20
