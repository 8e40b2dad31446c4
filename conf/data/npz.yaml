defaults:
  - _shared
  - _self_

name: npz
path: null
