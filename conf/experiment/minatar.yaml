# @package _global_
# PPO for six million steps on pgx's MinAtar games, by env.id. It needs the `minatar` extra.
defaults:
  - override /task: reinforce
  - override /agent: ppo
  - override /schedule: poly

epochs: 12
env:
  id: pgx/minatar-breakout
  max_episode_steps: 2500  # A good policy would play some of the games for ever.
agent:
  hidden: [128, 128]
  activation: relu
  normalize: false  # Its cells are 0 or 1 already.
  rollout_steps: 128
  passes: 3
  minibatches: 16
  gae_lambda: 0.8
  entropy_weight: 0.03
optimizer:
  clip_norm: 0.5
  eps: 1.0e-5
schedule:
  base_lr: 0.002
rl:
  envs: 64
  cycles_per_epoch: 10
  steps_per_cycle: 50_000
  updates_per_cycle: 12_500  # This is for an agent with a replay in PPO's place.
eval:
  episodes: 32
