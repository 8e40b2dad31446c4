# @package _global_
# PPO on CartPole in JAX, for 100,000 steps. It is a sound start for any small environment.
defaults:
  - override /task: reinforce
  - override /agent: ppo
  - override /schedule: poly

epochs: 4
env:
  id: phys2d/CartPole-v1
agent:
  rollout_steps: 64
  passes: 4
  minibatches: 4
optimizer:
  clip_norm: 0.5
  eps: 1.0e-5
schedule:
  base_lr: 0.003
rl:
  envs: 8
  cycles_per_epoch: 5
  steps_per_cycle: 5000
  updates_per_cycle: 2500  # This is for an agent with a replay in PPO's place.
eval:
  episodes: 16
