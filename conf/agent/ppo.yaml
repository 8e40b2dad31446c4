name: ppo
hidden: [64, 64]     # the widths of the hidden layers, in the actor and in the critic
activation: null     # relu, leaky_relu, elu, gelu, silu, mish or tanh; null: tanh
normalize: true      # standardise observations by their running statistics
encoder: null        # {_target_: module.Class} for your own Flax module that encodes an image
memory: null         # gru, for a recurrent state that is trained on windows of steps
memory_size: null    # the size of that state; null: 64
rollout_steps: 2048  # the steps of each of the rl.envs environments in a rollout
passes: 10           # how many times the updates go over a rollout
minibatches: 32      # the updates of one pass
gamma: 0.99          # the discount factor
gae_lambda: 0.95     # from 0 for advantages by one-step TD errors, to 1 for those by whole returns
clip: 0.2            # how far the ratio of the new policy to the old may leave 1 and still gain
value_weight: 0.5    # the weight of the critic's squared error in the loss
entropy_weight: 0.0  # the weight of the policy's entropy
initial_std: 1.0     # the first deviation of a continuous action, where actions span -1 to 1
scale_rewards: true  # learn from rewards that are divided by the running size of the returns
