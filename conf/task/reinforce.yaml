# @package _global_
task: reinforce
stop_at: null  # end once the main metric holds this value on 100 fresh test episodes

env:
  id: null                 # a Gymnasium id, or module:Id
  kwargs: {}
  max_episode_steps: null  # null: the environment's own limit

replay:
  capacity: 1_000_000
  her: none         # future, final, episode, none, or {_target_: module.function} for your own
  k: null           # relabelled transitions for each real one; null: 4
  info_bytes: null  # room for each step's info; null: as much as compute_reward needs
  moved_weight: null  # draw episodes whose achieved goal moved this many times as often
  prioritized: false
  alpha: null       # how far priorities count; null: 0.6
  beta: null        # how far their bias is undone at first; it rises to 1; null: 0.4
  epsilon: null     # added to each TD error; null: 0.01

rl:
  cycles_per_epoch: 25
  steps_per_cycle: 200  # on average, since episodes are played whole
  updates_per_cycle: 200
  random_steps: 1000    # the first steps take uniform random actions
  patience: null        # cut an exploring episode whose achieved goal has stood still for this long
  envs: 1               # simulators that play side by side
  overlap: false        # collect the next cycle's episodes while this one's updates run

eval:
  episodes: 10
