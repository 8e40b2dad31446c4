name: mlp
width: 128  # the features of each layer
depth: 3    # residual blocks
