_target_: optax.lion
b1: 0.8
