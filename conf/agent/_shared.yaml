hidden: [256, 256]   # the widths of the hidden layers
critic_hidden: null  # the critics' own widths; null: as hidden
critics: null        # null: 1 for ddpg, and 2 for the others
activation: null     # relu, leaky_relu, elu, gelu, silu, mish or tanh; null: relu
normalize: true      # standardise observations by their running statistics
layer_norm: false    # a LayerNorm before each activation
actor: null          # {_target_: module.Class} for your own Flax module
critic: null         # {_target_: module.Class} for your own Flax module
encoder: null        # {_target_: module.Class} for your own Flax module that encodes an image
memory: null         # gru, for a recurrent state that is trained on windows of steps
memory_size: null    # the size of that state; null: 64
gamma: 0.99          # the discount factor
tau: 0.005           # how far the targets move in an update: 1 - polyak; crossq has none
policy_delay: 1      # critic updates for each update of the actor and the targets
target_clip: null    # [low, high] for the TD target
value_floor: false   # raise a relabelled TD target to the return that its own episode achieved
action_l2: 0.0       # the weight of the mean squared action in the actor's loss
action_noise: 0.1    # the deviation of the exploration noise, where actions span -1 to 1
noise_hold: 1.0      # for how many steps, on average, that noise and the actor's own draw are held
random_actions: 0.0  # the chance of a uniform random action
random_hold: 1.0     # for how many steps, on average, that choice and its action are held
imitate_for: 0       # updates in which the actor also clones actions that moved the achieved goal
actor_lr: null       # the actor's learning rate; null: schedule.base_lr
critic_lr: null      # the critics' learning rate; null: schedule.base_lr
critic_loss: null    # {_target_: module.function} for your own
actor_loss: null     # {_target_: module.function} for your own
