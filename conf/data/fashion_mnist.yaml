defaults:
  - _shared
  - _self_

name: fashion_mnist
path: null  # your own copy; null: download it
