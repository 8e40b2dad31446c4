# For resnet_fashion. As an option of its own, it leaves no key behind when `model=` is swapped.
defaults:
  - resnet
  - _self_

width: 16
