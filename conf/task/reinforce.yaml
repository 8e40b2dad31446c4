# @package _global_
task: reinforce
stop_at: null  # end once fresh episodes show that the main metric has reached this value
stop_confidence: 0.9  # that of their lower bound, on 200 episodes; null: the mean of 100 will do
ema: null      # a decay for each update, such as 0.9996: test and load a moving average of the agent

env:
  id: null                 # a Gymnasium id, or module:Id
  kwargs: {}               # arguments for gymnasium.make
  max_episode_steps: null  # null: the environment's own limit
  wrappers: []             # [{_target_: module.Wrapper}], innermost first; add only: train or test
  stateful: null           # true lets `only: train` wrappers keep state, which a resume then loses
  log: []                  # info keys, each logged as the mean over test episodes of its sum
  success: last            # an episode succeeds if its last step does, or any step
  lean_step: true          # a faster step with the same bits, for the stock Fetch tasks

replay:
  capacity: null       # the most steps that are kept; null: a million, or 100,000 with images
  preload: null        # a run or a Minari data set, whose episodes fill the replay at the start
  preload_episodes: null  # how many of its latest episodes, or 0; null: all
  preload_differs: null   # true takes data whose environment, wrappers or rewards are not the run's
  n_step: 1            # how many steps' rewards a TD target sums before it bootstraps
  window: null         # draw windows of so many consecutive steps; null: none, or 16 with agent.memory
  random_shift: null   # move each image of a batch by up to so many pixels, as DrQ does with 4
  sampler: null        # {_target_: module.function} for your own rule that draws steps
  buffer: null         # {_target_: module.Class} for your own subclass of holdover.rl.Buffer
  her: none            # future, final, episode, none, or {_target_: module.function} for your own
  k: null              # relabelled transitions for each real one; null: 4
  past_goals: null     # the share of those whose goal is one that some episode was given
  info_bytes: null     # room for each step's info; null: as much as compute_reward needs
  moved_weight: null   # draw episodes whose achieved goal moved this many times as often
  prioritized: false   # draw transitions by their TD errors
  alpha: null          # how far priorities count; null: 0.6
  beta: null           # how far their bias is undone at first; it rises to 1; null: 0.4
  epsilon: null        # added to each TD error; null: 0.01

rl:
  cycles_per_epoch: 25    # each cycle collects, and then updates
  steps_per_cycle: 200    # environment steps, on average, since episodes are played whole; 0: offline
  updates_per_cycle: 200  # gradient steps
  random_steps: 1000      # the first steps take uniform random actions
  random_decay: 0         # steps after those, in which their chance falls to agent.random_actions
  patience: null          # cut an exploring episode whose achieved goal has stood still for this long
  envs: 1                 # simulators that play side by side
  overlap: false          # collect the next cycle's episodes while this one's updates run
  collector: null         # {_target_: module.Class} for your own subclass of holdover.rl.Collector

eval:
  episodes: 10  # greedy episodes in each evaluation
