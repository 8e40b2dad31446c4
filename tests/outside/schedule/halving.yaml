_target_: my_parts.halving
base_lr: 0.008
every: 10
