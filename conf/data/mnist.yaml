defaults:
  - _shared
  - _self_

name: mnist
path: null  # your own copy; null: download it
