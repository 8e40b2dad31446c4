# A length is a number of updates (500), of epochs (2epochs), or a percentage of the horizon (10%).
base_lr: 0.001  # the learning rate that the schedule starts from
warmup: 0       # the length of a linear rise to it
horizon: 100%   # the schedule's length, as a share of the run; past it, the rate is held
