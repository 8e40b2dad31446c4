# @package _global_
# PQN on CartPole in JAX: holdover train --config-dir examples experiment=pqn
defaults:
  - ppo
  - override /agent: pqn
  - _self_

rl:
  random_decay: 20_000
