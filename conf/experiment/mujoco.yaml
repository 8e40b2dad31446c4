# @package _global_
# Gymnasium's locomotion tasks, by env.id: the most return from 100,000 steps on one CPU core.
defaults:
  - override /task: reinforce
  - override /agent: xqc
  - override /schedule: cosine

epochs: 20
precision: auto
threads: 1
batch_size: 128
env:
  id: HalfCheetah-v5
agent:
  critic_hidden: [256, 256, 256]
  # With fresh noise and the lower critic, a hopper long keeps to falling forward.
  optimistic: true
  noise_hold: 2.5
schedule:
  base_lr: 0.001
  min_lr: 0.00005
replay:
  capacity: 200_000  # Raise it for a longer run. A million of Humanoid's steps take 3 GB.
  n_step: 1  # With more, a cheetah often settles on a slow gait.
rl:
  random_steps: 2500
eval:
  episodes: 3
