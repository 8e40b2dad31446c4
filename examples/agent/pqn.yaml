_target_: pqn.PQN
hidden: [64, 64]
rollout_steps: 64
passes: 4
minibatches: 4
gamma: 0.99
q_lambda: 0.95
random_actions: 0.1
