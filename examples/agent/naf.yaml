_target_: naf.NAF
hidden: [256, 256]
gamma: 0.99
tau: 0.005
action_noise: 0.1  # The run applies this key itself, so NAF needs no such argument.
