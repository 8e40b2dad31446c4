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
  # Held random pushes send the cart to the track's ends, so the agent learns not to drift there.
  random_actions: 0.2
  random_hold: 3
replay:
  capacity: 100_000
  n_step: 5
rl:
  cycles_per_epoch: 20
  steps_per_cycle: 250
  updates_per_cycle: 125
  random_decay: 10_000
