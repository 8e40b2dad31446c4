name: dit
width: 64  # the features of each patch
depth: 4   # blocks
heads: 2   # of each block's attention
patch: 2   # the side of a patch, in pixels
