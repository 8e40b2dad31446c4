defaults:
  - _tunable
  - _self_

name: vit
# null: as the first weights have it, or else what follows each key.
depth: null        # the number of blocks; null: 12
width: null        # the size of a token; null: 192
heads: null        # of the attention; null: one for every 64 of the width
patch: null        # the side of a patch in pixels; null: 16, or 4 below 64 pixels
grid: null         # positions are learnt for so many patches a side; null: as the images have
antialias: null    # resize those positions as timm does, and not as transformers does; null: true
layer_scale: null  # a learnt factor on each branch, as in DINOv2; null: false
epsilon: null      # of the layer norms; null: 1e-6
