hidden: [256, 256]
normalize: true      # standardise observations by their running statistics
layer_norm: false    # after each hidden layer
gamma: 0.99
tau: 0.005           # how far the targets move in an update: 1 - polyak
policy_delay: 1      # critic updates for each update of the actor and the targets
target_clip: null    # [low, high] for the TD target
value_floor: false   # raise a relabelled TD target to what its own episode achieved
action_l2: 0.0
action_noise: 0.1    # exploration, as a share of half the action range
random_actions: 0.0  # the chance of a uniform random action
random_hold: 1.0     # for how many steps, on average, that choice and its action hold
imitate_for: 0       # updates in which the actor also repeats what led the achieved goal to move
actor_lr: null       # null: schedule.base_lr
critic_lr: null
critic_loss: null    # {_target_: module.function} for your own
actor_loss: null
