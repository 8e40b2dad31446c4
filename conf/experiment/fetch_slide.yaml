# @package _global_
# FetchSlide, which takes far longer than the other two. The discount, the action penalty, the noise
# and the mix of goals are the best that spitis/mrl publishes, with a smaller network and batch.
defaults:
  - fetch_pick
  - _self_
  - override /schedule: cosine

epochs: 50
batch_size: 256
env:
  id: FetchSlide-v4
agent:
  critic_hidden: [256, 256, 256]
  gamma: 0.98
  tau: 0.01
  target_clip: [-50, 0]
  action_l2: 0.01
  action_noise: 0.1
  random_hold: 1
  value_floor: false  # A puck cannot stay at its goal.
schedule:
  base_lr: 0.001
  min_lr: 0.00005
replay:
  capacity: 1_000_000
  past_goals: 0.5
rl:
  cycles_per_epoch: 100
  updates_per_cycle: 100
eval:
  episodes: 20
