weight_decay: 0.0  # on kernels only; added to the gradient, except that adamw decouples it
clip_norm: null    # the largest global norm of a network's gradient
