name: dqn
hidden: [256, 256]   # the widths of the hidden layers
activation: null     # relu, leaky_relu, elu, gelu, silu, mish or tanh; null: relu
normalize: true      # standardise observations by their running statistics
layer_norm: false    # a LayerNorm before each activation
encoder: null        # {_target_: module.Class} for your own Flax module that encodes an image
memory: null         # gru, for a recurrent state that is trained on windows of steps
memory_size: null    # the size of that state; null: 64
dueling: false       # the last layer gives the state's value and each action's advantage
double: true         # the live network chooses the next action, and the target network scores it
gamma: 0.99          # the discount factor
tau: 0.005           # how far the target network moves in an update: 1 - polyak
target_clip: null    # [low, high] for the TD target
value_floor: false   # raise a relabelled TD target to the return that its own episode achieved
random_actions: 0.1  # the chance of a uniform random action, known as epsilon
random_hold: 1.0     # for how many steps, on average, that choice and its action are held
