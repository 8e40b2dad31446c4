defaults:
  - _shared
  - _self_

name: npz
path: null   # a file in MedMNIST's layout
names: null  # for numbered classes: {1:cat,2:dog}, or [cat,dog] in their order
