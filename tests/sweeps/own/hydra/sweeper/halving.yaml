_target_: halving.Halving
