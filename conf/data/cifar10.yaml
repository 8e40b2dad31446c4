defaults:
  - _shared
  - _self_

name: cifar10
path: null  # your own copy; null: download it
