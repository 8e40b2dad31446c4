# @package _global_
task: reinforce

env:
  id: null                 # a Gymnasium id, or module:Id
  kwargs: {}
  max_episode_steps: null  # null: the environment's own limit

replay:
  capacity: 1_000_000
  her: none         # future, final, episode or none
  k: null           # relabelled transitions for each real one; null: 4
  info_bytes: null  # room for each step's info; null: as much as compute_reward needs

rl:
  cycles_per_epoch: 25
  steps_per_cycle: 200  # on average, since episodes are played whole
  updates_per_cycle: 200
  random_steps: 1000    # the first steps take uniform random actions

eval:
  episodes: 10
