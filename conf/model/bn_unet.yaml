name: bn_unet
widths: [16, 32, 64, 64]  # channels of each level; each level after the first halves the sides
stride: 2                 # of the first level; 1 keeps lines of one pixel, at four times the cost
