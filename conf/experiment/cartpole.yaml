# @package _global_
# Gymnasium's CartPole, a small task with two actions.
defaults:
  - override /task: reinforce
  - override /agent: dqn
  - override /schedule: cosine

epochs: 10
batch_size: 64
env:
  id: CartPole-v1
agent:
  hidden: [64, 64]
  layer_norm: true
  dueling: true
  tau: 0.01
  gamma: 0.997  # With a shorter horizon, a slow drift towards the track's end seems to cost nothing.
  random_actions: 0.1
replay:
  capacity: 100_000
  n_step: 5
rl:
  cycles_per_epoch: 20
  steps_per_cycle: 250
  updates_per_cycle: 125
  random_decay: 10_000
