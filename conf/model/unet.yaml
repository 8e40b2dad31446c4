name: unet
widths: [16, 32, 64]  # channels of each level; each level after the first halves the sides
blocks: 1             # residual blocks a level
attention: []         # levels, from 0, with self-attention; the middle always has it
pretrained: null      # a hub id or a folder in diffusers' format, which brings its shape and noise
