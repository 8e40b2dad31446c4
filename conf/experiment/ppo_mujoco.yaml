# @package _global_
# PPO for a million steps on Gymnasium's locomotion tasks, by env.id.
defaults:
  - override /task: reinforce
  - override /agent: ppo
  - override /schedule: poly

epochs: 10
threads: 1
env:
  id: HalfCheetah-v5
agent:
  rollout_steps: 256
  initial_std: 0.6
optimizer:
  clip_norm: 0.5
  eps: 1.0e-5
schedule:
  base_lr: 0.0003
rl:
  envs: 8
  cycles_per_epoch: 20
  steps_per_cycle: 5000
  updates_per_cycle: 5000  # This is for an agent with a replay in PPO's place.
eval:
  episodes: 3
