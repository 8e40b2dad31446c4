# A length is a number of updates (500), of epochs (2epochs), or a share of the horizon (10%).
base_lr: 0.001
warmup: 0
horizon: 100%  # of the run as first planned; past it, the rate is held
