# @package _global_
# FetchPush to 90% in the least time on two cores. docs/fetch.md has its figures.
defaults:
  - override /task: reinforce
  - override /agent: xqc

stop_at: 0.9
ema: 0.9995
epochs: 60
precision: auto
threads: 1  # the other core is the simulator's, and networks this small gain nothing from two
batch_size: 128
env:
  id: FetchPush-v4
agent:
  hidden: [128, 128, 128]
  optimistic: true
  atoms: 32
  alpha: 0.01
  gamma: 0.95
  tau: 0.1
  policy_delay: 2
  target_clip: [-20, 0]
  action_l2: 0.3  # With less, the arm more often knocks the object off the table.
  noise_hold: 2.5
  random_actions: 0.2
  random_hold: 3
  imitate_for: 8000
schedule:
  base_lr: 0.002
replay:
  capacity: 300_000
  her: future
  moved_weight: 10
rl:
  cycles_per_epoch: 25
  steps_per_cycle: 200
  updates_per_cycle: 100  # as many as take the time of the cycle's steps
  random_steps: 4000
  patience: 20
  overlap: true
eval:
  episodes: 10
