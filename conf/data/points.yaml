defaults:
  - _shared
  - _self_

name: points
path: null     # vectors for diffusion: a .npy of (count, size), or a CSV; null: eight Gaussians
columns: null  # the CSV's headings to learn, as [x,y]; null: all columns of numbers
