defaults:
  - _shared
  - _self_

name: cosine
